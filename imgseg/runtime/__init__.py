"""What every layer shares: errors, notices, threads and the kernel decorator."""
