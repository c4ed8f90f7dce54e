package main

import (
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A sink takes a block's groups in order. Each lane of a vector belongs to one of eight weight rows.
type sink interface {
	// put takes the next four unsigned values of every row.
	put(values Op)
	// closeGroup ends a group, whose weights are scale·value + offset.
	closeGroup(scale, offset Op)
}

// tile reads one block of each of eight rows. It never reads outside those blocks.
type tile struct {
	sink
	format *format
	// packed weights are transposed already: see kernel.Pack.
	packed bool
	// paired values are not transposed: vector i has 16 values of row i and 16 of row i+4. The sink transposes its sums instead.
	paired bool

	low, high       Mem // rows 0 and 4; if packed, the first plane and the scales
	stride, stride3 Register
	stage           Mem
	staged          int
	// shifters, if not nil, are the factors by which the current group shifts what it reads from memory.
	shifters map[int]VecVirtual
}

func newTile(f *format, packed bool) *tile {
	t := &tile{format: f, packed: packed, low: pointer("weights"), stride: argument("stride"), stride3: GP64(), stage: pointer("stage")}
	if packed {
		t.high = pointer("scales")
	} else {
		t.high = Mem{Base: GP64()}
		LEAQ(t.low.Idx(t.stride, 4), t.high.Base)
	}
	LEAQ(Mem{Base: t.stride, Index: t.stride, Scale: 2}, t.stride3)
	if f.mask != 0 {
		pin(uint32(f.mask) * 0x01010101)
	}
	return t
}

// streams gives the number of places that the tile reads at, and a block's bytes in each.
func (t *tile) streams() (count, bytes int) {
	if t.packed {
		return 4, t.format.BlockBytes() / 16 * 32
	}
	return 8, t.format.BlockBytes()
}

// block hands one block to the sink, and moves on to the next.
func (t *tile) block(to sink) {
	t.sink = to
	t.format.unpack(t)
	_, bytes := t.streams()
	if advance(bytes, t.low); t.packed {
		bytes = 16
	}
	advance(bytes, t.high)
}

func (t *tile) closeGroup(scale, offset Op) {
	clear(t.shifters)
	t.sink.closeGroup(scale, offset)
}

func (t *tile) at(stream, offset int) Mem {
	base := []Mem{t.low, t.high}[stream/4].Offset(offset)
	return []Mem{base, base.Idx(t.stride, 1), base.Idx(t.stride, 2), base.Idx(t.stride3, 1)}[stream%4]
}

func (t *tile) pair(row, offset int) VecVirtual {
	v := YMM()
	VBROADCASTI128(t.at(row, offset), v)
	VINSERTI128(U8(1), t.at(row+4, offset), v, v)
	return v
}

// words transposes 16 bytes of each row into four vectors of words.
func (t *tile) words(offset int) []Op {
	if t.packed {
		at := offset / 16 * 32
		return []Op{t.at(0, at), t.at(1, at), t.at(2, at), t.at(3, at)}
	}
	interleave := func(row int) (low, high VecVirtual) {
		x, y := t.pair(row, offset), t.pair(row+1, offset)
		return apply(VPUNPCKLDQ, x, y), apply(VPUNPCKHDQ, x, y)
	}
	a, b := interleave(0)
	c, d := interleave(2)
	return []Op{apply(VPUNPCKLQDQ, a, c), apply(VPUNPCKHQDQ, a, c), apply(VPUNPCKLQDQ, b, d), apply(VPUNPCKHQDQ, b, d)}
}

// values is words for bytes that are only ever combined with others in the same places.
func (t *tile) values(offset int) []Op {
	if t.paired {
		return []Op{t.pair(0, offset), t.pair(1, offset), t.pair(2, offset), t.pair(3, offset)}
	}
	return t.words(offset)
}

func (t *tile) keepValues(offset, bytes int) (kept []Op) {
	for ; bytes > 0; offset, bytes = offset+16, bytes-16 {
		for _, v := range t.values(offset) {
			kept = append(kept, t.keep(v))
		}
	}
	return kept
}

// roomy says that the sink leaves several registers free.
func (t *tile) roomy() bool { return t.shifters != nil }

// field is byteField for values. Where registers allow, it shifts by multiplying, which can read memory.
func (t *tile) field(x Op, from, width, to int) VecVirtual {
	right := from - to
	if !t.roomy() || !IsMem(x) || right == 0 {
		return byteField(x, from, width, to)
	}
	instruction, factor := VPMULHUW, uint32(1)<<((16-right)%16)
	if right < 0 {
		instruction = VPMULLW
	}
	if t.shifters[right] == nil {
		t.shifters[right] = inRegister(splat(factor * ones))
	}
	return byteField(apply(instruction, t.shifters[right], x), to, width, to)
}

// word transposes four bytes of each row.
func (t *tile) word(offset int) VecVirtual {
	v := unary(VPBROADCASTD, t.at(0, offset))
	for row := 1; row < 8; row++ {
		VPBLENDD(U8(1<<row), unary(VPBROADCASTD, t.at(row, offset)), v, v)
	}
	return v
}

// keep moves a vector to memory, to free its register.
func (t *tile) keep(v Op) Mem {
	if kept, ok := v.(Mem); ok {
		return kept
	}
	place := t.stage.Offset(t.staged)
	if t.staged += 32; t.staged > stageBytes {
		panic(t.format.String() + " needs a larger stage")
	}
	VMOVDQU(v, place)
	return place
}

// keepWords transposes a run of bytes into memory.
func (t *tile) keepWords(offset, bytes int) (kept []Op) {
	for ; bytes >= 16; offset, bytes = offset+16, bytes-16 {
		for _, v := range t.words(offset) {
			kept = append(kept, t.keep(v))
		}
	}
	for ; bytes > 0; offset, bytes = offset+4, bytes-4 {
		kept = append(kept, t.keep(t.word(offset)))
	}
	return kept
}

// half widens the half-precision number at an offset.
func (t *tile) half(offset int) VecVirtual {
	if t.packed {
		return unary(VCVTPH2PS, t.high)
	}
	start := min(offset, t.format.BlockBytes()-4)
	return halfOf(t.word(start), offset-start)
}

// halfOf widens the half-precision number at a byte of each word.
func halfOf(word Op, at int) VecVirtual {
	v := apply(VPSHUFB, word, lanePattern(func(i int) int { return i%8/2*4 + at + i%2 }))
	VPERMQ(U8(0b1000), v, v)
	VCVTPH2PS(v.AsX(), v)
	return v
}

// closeCentred ends a group whose weights are scale·(value - centre).
func (t *tile) closeCentred(scale Op, centre int) {
	v := inRegister(scale)
	t.closeGroup(v, mul(v, splatFloat(float32(-centre))))
}

// byteField takes the same bits of every byte, and moves them to start at bit to.
func byteField(x Op, from, width, to int) VecVirtual {
	return and(shift(x, from-to), splatByte((1<<width-1)<<to))
}

// wordField takes the same bits of every word, and moves them to start at bit to.
func wordField(x Op, from, width, to int) VecVirtual {
	return and(shift(x, from-to), splat((1<<width-1)<<to))
}

// byteOf widens byte i of the run of words, without sign.
func byteOf(words []Op, i int) VecVirtual {
	return apply(VPSHUFB, words[i/4], lanePattern(func(at int) int { return []int{at + i%4, -1, -1, -1}[at%4] }))
}

func scaled(integers, unit Op) VecVirtual { return mul(unary(VCVTDQ2PS, integers), unit) }

// hasBits is all ones in each byte that has its bits of the pattern.
func hasBits(x Op, pattern uint32) VecVirtual {
	return apply(VPCMPEQB, and(x, splat(pattern)), splat(pattern))
}

// spread turns the four bits of nibble i of each word into four byte masks.
func spread(word Op, i int) VecVirtual {
	return hasBits(apply(VPSHUFB, word, lanePattern(func(at int) int { return at&^3 + i/2 })), 0x08040201<<(i%2*4))
}

// translate looks up each byte, which is below 16.
func translate(codes Op, levels []int8, centre int) VecVirtual {
	padded := slices.Concat(levels, make([]int8, 16))
	return apply(VPSHUFB, lanePattern(func(i int) int { return int(padded[i]) + centre }), codes)
}
