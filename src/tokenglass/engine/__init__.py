"""The one generation loop: scheduler, paged cache and stop rules."""
