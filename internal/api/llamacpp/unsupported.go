package llamacpp

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"thimble/internal/api"
	"thimble/internal/jsondoc"
	"thimble/internal/sample"
)

// idleNumbers change a reply in ways that the engine lacks. Each is accepted at the values that turn it off, since
// clients send those unasked.
var idleNumbers = []struct {
	name      string
	off       float32
	orSmaller bool
}{
	{"n", 1, false}, {"n_cmpl", 1, false}, {"best_of", 1, false},
	{"mirostat", 0, false}, {"typical_p", 1, false}, {"tfs_z", 1, false}, {"min_keep", 1, true},
	{"dynatemp_range", 0, true}, {"dry_multiplier", 0, false}, {"xtc_probability", 0, true},
	{"top_n_sigma", 0, true}, {"adaptive_target", -1, true},
}

// samplerOrder is the one order in which samplers run.
var samplerOrder = []string{"penalties", "top_k", "top_p", "min_p", "temperature"}

const (
	samplerLetters = "ekpmt"
	mostSamplers   = 256
)

func refuseUnsupported(body *api.Object) {
	for _, field := range idleNumbers {
		if x := field.off; body.Float(field.name, &x) && (x > field.off || x < field.off && !field.orSmaller) {
			body.Unsupported(field.name, fmt.Sprintf("leave it out, or set it to %g", field.off))
		}
	}
	RefuseIfSet(body, "post_sampling_probs", "lora", "image_data")
}

// RefuseIfSet refuses each field unless it is absent, false or empty.
func RefuseIfSet(body *api.Object, names ...string) {
	for _, name := range names {
		value := body.Value(name)
		if value.Kind() == jsondoc.Array && value.Len() == 0 {
			continue
		}
		if !slices.Contains([]string{"", "null", "false", `""`}, string(value.Raw())) {
			body.Unsupported(name, "leave it out")
		}
	}
}

// readSamplers takes a list of names, or a string of letters, in our order, and turns off the samplers that it leaves out.
// The others in it do nothing, as their settings are refused.
func readSamplers(body *api.Object, params *sample.Params) {
	var names []string
	if !body.Strings("samplers", &names) {
		return
	}
	order := samplerOrder
	if body.Kind("samplers") == jsondoc.String {
		names, order = strings.SplitN(names[0], "", mostSamplers+1), strings.Split(samplerLetters, "")
	}
	if len(names) > mostSamplers {
		body.Fail("samplers", "may name at most %d", mostSamplers)
	}
	if slices.Contains(names, "infill") || slices.Contains(names, "i") {
		body.Warn("the infill sampler was left out, because there is none")
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(order, name) })
	for i, turnOff := range []func(){
		func() { params.RepeatLastN = 0 }, func() { params.TopK = 0 }, func() { params.TopP = 1 }, func() { params.MinP = 0 },
		func() { params.Temperature = min(float32(math.Ceil(float64(params.Temperature))), 1) }, // greedy stays greedy
	} {
		if len(names) > 0 && names[0] == order[i] {
			names = names[1:]
		} else {
			turnOff()
		}
	}
	if len(names) > 0 {
		body.Unsupported("samplers", "leave it out: the order is always "+strings.Join(samplerOrder, ", "))
	}
}
