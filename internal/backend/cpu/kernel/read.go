package kernel

import "encoding/binary"

// ReadUnit divides the length of what Read takes.
const ReadUnit = 512

func plainRead(data []byte) bool {
	var joined uint64
	for ; len(data) >= 32; data = data[32:] {
		word := binary.LittleEndian.Uint64
		joined |= word(data) | word(data[8:]) | word(data[16:]) | word(data[24:])
	}
	return joined != 0
}
