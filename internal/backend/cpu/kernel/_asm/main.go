// Command _asm writes the AVX2 kernels of the package above it, their declarations and the table of formats.
package main

import (
	"log"

	. "github.com/mmcloughlin/avo/build"
)

func main() {
	for _, f := range formats {
		f.emitUnpack("unpack", false)
		if f.packedRows > 0 {
			f.emitUnpack("unpackPacked", true)
		}
		for rows := 1; rows <= f.packedRows; rows++ {
			f.emitPacked(rows)
		}
		for rows := 1; rows <= f.directRows; rows++ {
			f.emitDirect(rows)
		}
	}
	for _, c := range classes {
		for rows := 1; rows <= panelRows; rows++ {
			c.emitPanelProduct(rows)
		}
	}
	emitAddTile()
	emitFloatProducts()
	emitElementwise()
	emitAttention()
	emitDeltaNet()
	emitSystem()
	Generate()
	if err := writeFormatTable("../formats_amd64.go"); err != nil {
		log.Fatal(err)
	}
}
