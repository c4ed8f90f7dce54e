package cpu

import "golang.org/x/sys/unix"

// physicalCores counts the fastest kind of core. It is 0 if the system does not say.
func physicalCores() int {
	for _, name := range []string{"hw.perflevel0.physicalcpu", "hw.physicalcpu"} {
		if cores, err := unix.SysctlUint32(name); err == nil {
			return int(cores)
		}
	}
	return 0
}
