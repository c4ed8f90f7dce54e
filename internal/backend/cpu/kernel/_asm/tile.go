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
	format          *format
	low, high       Mem // rows 0 and 4
	stride, stride3 Register
	stage           Mem
	staged          int
}

func newTile(f *format) *tile {
	t := &tile{format: f, low: pointer("weights"), high: Mem{Base: GP64()}, stride: argument("stride"), stride3: GP64(), stage: pointer("stage")}
	LEAQ(t.low.Idx(t.stride, 4), t.high.Base)
	LEAQ(Mem{Base: t.stride, Index: t.stride, Scale: 2}, t.stride3)
	if f.mask != 0 {
		pin(uint32(f.mask) * 0x01010101)
	}
	return t
}

// block hands one block to the sink, and moves on to the next.
func (t *tile) block(to sink) {
	t.sink = to
	t.format.unpack(t)
	advance(t.format.BlockBytes(), t.low, t.high)
}

func (t *tile) at(row, offset int) Mem {
	base := []Mem{t.low, t.high}[row/4].Offset(offset)
	return []Mem{base, base.Idx(t.stride, 1), base.Idx(t.stride, 2), base.Idx(t.stride3, 1)}[row%4]
}

// words transposes 16 bytes of each row into four vectors of words.
func (t *tile) words(offset int) []Op {
	pair := func(row int) (low, high VecVirtual) {
		var both [2]VecVirtual
		for i := range both {
			both[i] = YMM()
			VBROADCASTI128(t.at(row+i, offset), both[i])
			VINSERTI128(U8(1), t.at(row+i+4, offset), both[i], both[i])
		}
		return apply(VPUNPCKLDQ, both[0], both[1]), apply(VPUNPCKHDQ, both[0], both[1])
	}
	a, b := pair(0)
	c, d := pair(2)
	return []Op{apply(VPUNPCKLQDQ, a, c), apply(VPUNPCKHQDQ, a, c), apply(VPUNPCKLQDQ, b, d), apply(VPUNPCKHQDQ, b, d)}
}

// gather builds a vector from one word at each of eight addresses.
func gather(address func(lane int) Mem) VecVirtual {
	v := unary(VPBROADCASTD, address(0))
	for lane := 1; lane < 8; lane++ {
		VPBLENDD(U8(1<<lane), unary(VPBROADCASTD, address(lane)), v, v)
	}
	return v
}

func (t *tile) word(offset int) VecVirtual {
	return gather(func(row int) Mem { return t.at(row, offset) })
}

// keep moves a vector to memory, to free its register.
func (t *tile) keep(v Op) Mem {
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
	return masked(shift(x, from-to), splatByte((1<<width-1)<<to))
}

// wordField takes the same bits of every word, and moves them to start at bit to.
func wordField(x Op, from, width, to int) VecVirtual {
	return masked(shift(x, from-to), splat((1<<width-1)<<to))
}

// masked spares a load where the mask is in a register and x is not.
func masked(x, mask Op) VecVirtual {
	if IsMem(x) && !IsMem(mask) {
		return and(mask, x)
	}
	return and(x, mask)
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
