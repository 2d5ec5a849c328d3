"""`why RUN`: what one answer rests on."""
