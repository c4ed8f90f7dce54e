package backendtest

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"testing"

	"thimble/internal/backend"
	"thimble/internal/model"
	"thimble/internal/plan"
	"thimble/internal/quant"
	"thimble/internal/testmodel"
)

// Rounding activations to bytes moves the test models' logits by up to roughGap of their size, and can flip a row's
// experts, so quantised models are judged by their median row.
const exactGap, halfGap, roughGap = 1e-3, 2e-3, 0.04

// Conform checks a device against the reference.
func Conform(t *testing.T, newDevice func() backend.Device) { conform(t, suite{newDevice, exactGap}) }

// ConformInHalves is Conform for a device whose attention multiplies 16-bit floats.
func ConformInHalves(t *testing.T, newDevice func() backend.Device) {
	conform(t, suite{newDevice, halfGap})
}

// ConformKernels is the part of ConformInHalves for a device that differs from one that passed it only in its
// tiled products and its attention.
func ConformKernels(t *testing.T, newDevice func() backend.Device) {
	s := suite{newDevice, halfGap}
	t.Run("weight types", func(t *testing.T) { s.weightTypes(t, tiled) })
	t.Run("head sizes", s.headSizes)
	t.Run("long context", s.longContext)
	t.Run("windows", s.windows)
}

func conform(t *testing.T, s suite) {
	t.Run("architectures", s.architectures)
	t.Run("weight types", func(t *testing.T) { s.weightTypes(t, exercise, tiled) })
	t.Run("cache types", s.cacheTypes)
	t.Run("head sizes", s.headSizes)
	t.Run("long context", s.longContext)
	t.Run("windows", s.windows)
	t.Run("draft head", s.draftHead)
	t.Run("split over devices", s.split)
}

type suite struct {
	newDevice func() backend.Device
	exactGap  float64
}

// Floats is a tiny model with no rounded weights.
func Floats(architecture string) testmodel.Shape {
	shape := testmodel.Tiny(architecture)
	shape.Types = testmodel.Uniform(quant.F32)
	return shape
}

// Near judges the median row, and refuses any that is not a number.
func Near(t *testing.T, got, want [][]float32, limit float64) {
	t.Helper()
	gaps := Gaps(got, want)
	if math.IsNaN(gaps[0]) || gaps[len(gaps)/2] > limit || limit <= halfGap && gaps[len(gaps)-1] > 2*limit {
		t.Fatalf("the rows' logits are off by %.4f, and the limit is %g", gaps, limit)
	}
}

func (s suite) compare(t *testing.T, shape testmodel.Shape, options model.Options, limit float64, scripts ...func(*Rig) [][]float32) {
	t.Helper()
	path := testmodel.Write(t, shape)
	for _, script := range scripts {
		Near(t, script(NewRig(t, path, options, nil, s.newDevice())), script(NewRig(t, path, options, nil, Reference())), limit)
	}
}

// tiled is a step with rows enough for the tiled products.
func tiled(r *Rig) [][]float32 { return r.Read(0, Tokens(70, 1), 70, 9) }

// exercise has prompts side by side, drafts that are partly accepted, and a step that only replays.
func exercise(r *Rig) [][]float32 {
	a, b := Tokens(16, 1), Tokens(16, 2)
	logits := slices.Concat(
		r.Run(Part{Slot: 2, Tokens: a[:7], Outputs: 2}, Part{Slot: 0, Tokens: b[:2]}),
		r.Run(Part{Slot: 0, Pos: 2, Tokens: b[2:4], Outputs: 1}, Part{Slot: 2, Pos: 7, Tokens: a[7:11], Outputs: 4, Drafts: 3}),
		r.Run(Part{Slot: 2, Pos: 10, Tokens: b[10:12], Outputs: 2, Replay: 2, Drafts: 1}))
	r.Run(Part{Slot: 2, Pos: 12, Replay: 1})
	return append(logits, r.Run(Part{Slot: 2, Pos: 12, Tokens: a[12:13], Outputs: 1})...)
}

func (s suite) architectures(t *testing.T) {
	for _, architecture := range testmodel.Architectures() {
		t.Run(architecture, func(t *testing.T) {
			shape := Floats(architecture)
			shape.Tied, shape.Fused, shape.RopeFactors = shape.Tied || architecture == "qwen35", shape.Fused || architecture == "qwen3moe", architecture == "llama"
			s.compare(t, shape, model.Options{}, s.exactGap, exercise)
			shape.Types = testmodel.Mix()
			shape.Types.Dense = shape.Types.Head // a tied embedding is also the head
			s.compare(t, shape, model.Options{}, roughGap, exercise)
		})
	}
}

func (s suite) weightTypes(t *testing.T, scripts ...func(*Rig) [][]float32) {
	for _, kind := range quant.WeightTypes() {
		t.Run(kind.String(), func(t *testing.T) {
			shape := testmodel.Tiny("qwen35moe")
			shape.Layers, shape.MTP, shape.Types = 1, false, testmodel.Uniform(kind)
			s.compare(t, shape, model.Options{}, roughGap, scripts...)
		})
	}
}

func attentionOnly(headSize int) testmodel.Shape {
	shape := Floats("qwen3")
	shape.Layers, shape.Width, shape.FFN, shape.Head = 1, 64, 32, headSize
	return shape
}

func (s suite) cacheTypes(t *testing.T) {
	for i, keys := range quant.CacheTypes() {
		for j, values := range quant.CacheTypes() {
			t.Run(fmt.Sprint(keys, "+", values), func(t *testing.T) {
				s.compare(t, attentionOnly(64<<((i+j)%3)), model.Options{KeyType: keys, ValueType: values}, roughGap/4, exercise)
			})
		}
	}
}

func (s suite) headSizes(t *testing.T) {
	for _, size := range []int{32, 96, 256, 512} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			shape := attentionOnly(size)
			shape.Heads, shape.KVHeads = 6, 2
			for _, kind := range []quant.Type{quant.F16, quant.Q8_0} {
				s.compare(t, shape, model.Options{KeyType: kind, ValueType: kind}, roughGap/8, func(r *Rig) [][]float32 { return r.Read(0, Tokens(47, 1), 45, 9) })
			}
		})
	}
	shape := Floats("qwen35")
	shape.Layers, shape.MTP, shape.KeyHeads, shape.ValueHeads, shape.State = 1, false, 1, 2, 160
	s.compare(t, shape, model.Options{}, s.exactGap, exercise)
}

func (s suite) longContext(t *testing.T) {
	options := model.Options{Rope: model.Rope{Scaling: "yarn", Scale: 4, OriginalContext: 512}}
	s.compare(t, attentionOnly(64), options, s.exactGap, func(r *Rig) [][]float32 {
		return slices.Concat(r.Read(1, Tokens(1100, 1), 157, 2), r.Read(0, Tokens(550, 2), Rows, 60))
	})
}

// Windowed is a model of one sliding layer and one global, whose ring comes round within a few steps.
func Windowed(architecture string, window int) testmodel.Shape {
	shape := Floats(architecture)
	shape.Layers, shape.Width, shape.FFN, shape.Heads, shape.KVHeads, shape.GlobalKVHeads, shape.Head = 2, 64, 32, 2, 2, 1, 32
	shape.Window, shape.SharedKV = window, 0
	return shape
}

func (s suite) windows(t *testing.T) {
	t.Run("rings", func(t *testing.T) {
		for window, kind := range map[int]quant.Type{97: quant.F16, 300: quant.Q8_0} { // 97 and Rows just fill a ring
			limit := s.exactGap
			if kind != quant.F16 {
				limit = roughGap / 4
			}
			s.compare(t, Windowed("gemma2", window), model.Options{KeyType: kind, ValueType: kind}, limit, func(r *Rig) [][]float32 {
				return slices.Concat(r.Read(1, Tokens(640, 1), Rows, Rows), r.Run(Part{Slot: 1, Pos: 640, Tokens: Tokens(3, 2), Outputs: 3}))
			})
		}
	})
	t.Run("saved", func(t *testing.T) {
		path, tokens := testmodel.Write(t, Windowed("gemma4", 50)), Tokens(280, 1)
		from, to := NewLongRig(t, path, model.Options{}, 40, nil, s.newDevice()), NewRig(t, path, model.Options{}, nil, s.newDevice())
		for _, length := range []int{270, 20} {
			from.Read(1, tokens[:length-1], 40, 0)
			from.Run(Part{Slot: 1, Pos: length - 1, Tokens: slices.Concat(tokens[length-1:length], Tokens(5, 2)), Drafts: 5})
			from.CopyTo(to, 1, length)
			next := Part{Slot: 1, Pos: length, Tokens: tokens[length:][:3], Outputs: 3}
			Near(t, to.Run(next), NewRig(t, path, model.Options{}, nil, Reference()).Read(0, tokens[:length+3], Rows, 3), s.exactGap)
		}
	})
	t.Run("shared over devices", func(t *testing.T) {
		path := testmodel.Write(t, Floats("gemma4"))
		for _, placement := range []*plan.Placement{
			{Layer: func(layer int) int { return (layer + 1) / 5 }, Expert: func(_, expert int) int { return expert % 2 }},
			{Layer: func(int) int { return 0 }, Shares: []float64{1, 1}},
		} {
			split, whole := NewRig(t, path, model.Options{}, placement, s.newDevice(), s.newDevice()), NewRig(t, path, model.Options{}, nil, Reference())
			Near(t, exercise(split), exercise(whole), s.exactGap)
			next := Part{Slot: 2, Pos: 13, Tokens: Tokens(2, 3), Outputs: 2}
			split.CopyTo(whole, 2, next.Pos)
			Near(t, split.Run(next), whole.Run(next), s.exactGap)
		}
	})
}

func (s suite) draftHead(t *testing.T) {
	s.compare(t, Floats("qwen35moe"), model.Options{Draft: true}, s.exactGap, func(r *Rig) [][]float32 { return r.Guess(Tokens(9, 1)) })
}

func (s suite) split(t *testing.T) {
	path, options := testmodel.Write(t, Floats("qwen35moe")), model.Options{Draft: true}
	script := func(r *Rig) [][]float32 { return slices.Concat(exercise(r), r.Guess(Tokens(5, 3))) }
	placement := &plan.Placement{
		Layer:  func(layer int) int { return (layer + 1) / 2 % 2 },
		Expert: func(layer, expert int) int { return (layer + expert) % 3 % 2 },
	}
	Near(t, script(NewRig(t, path, options, placement, s.newDevice(), s.newDevice())), script(NewRig(t, path, options, nil, Reference())), s.exactGap)
}

// Invariant checks that a row's logits have the same bits alone, in a prompt, in a draft window and beside other
// sequences, and on each of the devices.
func Invariant(t *testing.T, shape testmodel.Shape, options model.Options, devices ...backend.Device) {
	const length, tail = 530, 40
	path, tokens, other := testmodel.Write(t, shape), Tokens(length, 1), Tokens(length, 2)
	var want [][]float32
	same := func(how string, got [][]float32) {
		t.Helper()
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%s, the logits differ by %g", how, Gaps(got, want)[tail-1])
		}
	}
	for _, device := range devices {
		r := NewRig(t, path, options, nil, device)
		if want == nil {
			want = r.Read(0, tokens, 1, tail)
		}
		same("in long steps", r.Read(1, tokens, Rows, tail))
		r.Read(2, tokens[:length-tail], 37, 0)
		r.Check(r.ClearState(0))
		var got [][]float32
		for at, step, replay := length-tail, 0, 0; at < length; step++ {
			right := min(1+step%4, length-at)
			window := slices.Concat(tokens[at:at+right], other[:step%3*5])
			logits := r.Run(Part{Slot: 0, Pos: 2 * step, Tokens: other[2*step:][:2]},
				Part{Slot: 2, Pos: at, Tokens: window, Outputs: len(window), Replay: replay, Drafts: len(window) - 1})
			got, at, replay = append(got, logits[:right]...), at+right, right-1
		}
		same("in draft windows", got)
	}
}
