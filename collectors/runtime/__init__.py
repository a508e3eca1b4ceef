"""What the backends share for handling live arguments, and all use of torch's and Triton's private APIs."""
