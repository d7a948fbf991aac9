"""What a state looks like to its readers. No view changes what the state hashes to."""
