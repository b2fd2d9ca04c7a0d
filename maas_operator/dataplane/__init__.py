"""What the gateway must do. Everything here but `extproc` is free of I/O."""
