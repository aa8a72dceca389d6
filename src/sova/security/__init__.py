"""The security plane: who is calling, what they may do, and the secrets that Sova keeps."""
