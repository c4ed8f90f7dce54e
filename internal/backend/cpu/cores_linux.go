package cpu

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// physicalCores is 0 if the system does not say.
func physicalCores() int {
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return 0
	}
	cores := map[string]bool{}
	for id := range 8 * int(unsafe.Sizeof(allowed)) {
		if allowed.IsSet(id) {
			siblings, err := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", id))
			if err != nil {
				return 0
			}
			cores[string(siblings)] = true
		}
	}
	return len(cores)
}
