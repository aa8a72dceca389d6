"""Network drivers: `dscp` and `tc` on this machine, and `qod`, `booking` and `nef` at a mobile operator."""
