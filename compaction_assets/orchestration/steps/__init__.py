"""What a run does: plan, rewrite, stage and commit, with the values between them."""
