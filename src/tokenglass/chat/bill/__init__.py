"""What a conversation sends turn by turn, and what that costs."""
