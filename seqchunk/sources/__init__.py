"""Sources give spans of frames from numbered items."""
