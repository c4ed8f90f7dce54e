// Command _asm writes the vector kernels of the package above it, their declarations and the table of formats.
package main

import (
	"log"

	. "github.com/mmcloughlin/avo/build"
)

func main() {
	avx2.emit(emitUnpackers, emitPackedProducts, emitDirectProducts, emitPanelProducts, emitAddTile, emitFloatProducts, emitElementwise, emitAttention, emitDeltaNet, emitSystem)
	vnni.emit(emitPackedProducts, emitDirectProducts)
	avx512.emit(emitUnpackers, emitDirectProducts, emitLongPanelProducts, emitFloatProducts, emitLongWordMixes, emitExponentiate, emitDeltaNet)
	Generate()
	if err := writeFormatTable("../formats_amd64.go"); err != nil {
		log.Fatal(err)
	}
}
