// Package llamacpp is llama-server's own wire format, and the fields that it adds to the other formats.
package llamacpp

import (
	"math"
	"slices"
	"strconv"

	"thimble/internal/api"
	"thimble/internal/jsondoc"
)

// Limits of a request.
const (
	MaxTopLogprobs = 4096
	MaxStops       = 1024
	MaxStopBytes   = 4096
)

// Extras says what a reply carries beside its text.
type Extras struct {
	Tokens, Progress, TimingsPerToken bool
}

// ReadOptions reads the fields that all of llama-server's completion routes share.
func ReadOptions(body *api.Object, request *api.Request) Extras {
	RefuseIfSet(body, "response_fields")
	for _, name := range []string{"n_indent", "t_max_predict_ms"} {
		if limit := 0; body.Int(name, &limit) && limit > 0 {
			body.Unsupported(name, "leave it out, or send it to /completion or /infill")
		}
	}
	return readOptions(body, request)
}

func readOptions(body *api.Object, request *api.Request) (extras Extras) {
	body.Bool("stream", &request.Stream)
	body.Bool("cache_prompt", &request.CachePrompt)
	body.Bool("ignore_eos", &request.IgnoreEOS)
	body.Int("id_slot", &request.Slot)
	body.Bool("return_tokens", &extras.Tokens)
	body.Bool("return_progress", &extras.Progress)
	body.Bool("timings_per_token", &extras.TimingsPerToken)
	for _, name := range []string{"max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"} {
		if limit := 0; body.Int(name, &limit) && limit >= 0 {
			request.MaxTokens = limit
		}
	}
	if ReadTopLogprobs(body, "n_probs", request) {
		request.Logprobs = request.TopLogprobs > 0
	}

	sampling := &request.Sampling
	body.Float("temperature", &sampling.Temperature)
	body.Int("top_k", &sampling.TopK)
	body.Float("top_p", &sampling.TopP)
	body.Float("min_p", &sampling.MinP)
	body.Float("repeat_penalty", &sampling.RepeatPenalty)
	body.Float("presence_penalty", &sampling.PresencePenalty)
	body.Float("frequency_penalty", &sampling.FrequencyPenalty)
	body.Int("repeat_last_n", &sampling.RepeatLastN)
	body.Int64("seed", &sampling.Seed)
	readSamplers(body, sampling)
	readLogitBias(body, request)
	ReadStops(body, "stop", request)
	readFormat(body, request)
	refuseUnsupported(body)
	return extras
}

// ReadTopLogprobs reads a field that counts the alternatives to list for each token.
func ReadTopLogprobs(body *api.Object, name string, request *api.Request) bool {
	found := body.Int(name, &request.TopLogprobs)
	if found && (request.TopLogprobs < 0 || request.TopLogprobs > MaxTopLogprobs) {
		body.Fail(name, "must be from 0 to %d", MaxTopLogprobs)
	}
	return found
}

// ReadStops reads a field of stop strings, if it is there.
func ReadStops(body *api.Object, name string, request *api.Request) {
	tooLong := func(stop string) bool { return len(stop) > MaxStopBytes }
	if body.Strings(name, &request.Stop) && (len(request.Stop) > MaxStops || slices.ContainsFunc(request.Stop, tooLong)) {
		body.Fail(name, "may hold at most %d strings of %d bytes", MaxStops, MaxStopBytes)
	}
}

// readLogitBias takes OpenAI's {"id": bias} and llama-server's [[id, bias]]. Text may stand for an id, and false
// for a bias that bans.
func readLogitBias(body *api.Object, request *api.Request) {
	const name = "logit_bias"
	byID, byText := map[int32]float32{}, map[string]float32{}
	add := func(key string, isID bool, value []byte) {
		bias, err := strconv.ParseFloat(string(value), 32)
		if string(value) == "false" {
			bias, err = math.Inf(-1), nil
		}
		id, idErr := strconv.ParseInt(key, 10, 32)
		switch {
		case err != nil:
			body.Fail(name, "must give each token a number, or false to ban it")
		case !isID:
			byText[key] += float32(bias)
		case idErr != nil:
			body.Fail(name, "must name each token by its id or its text")
		default:
			byID[int32(id)] += float32(bias)
		}
	}
	switch body.Kind(name) {
	case jsondoc.Null:
		return
	case jsondoc.Object:
		for key, value := range body.Fields(name, jsondoc.MostValues) {
			_, err := strconv.ParseInt(key, 10, 64)
			add(key, err == nil, value)
		}
	case jsondoc.Array:
		for _, item := range body.Value(name).Items() {
			if item.Len() != 2 {
				body.Fail(name, "must hold pairs of a token and a bias")
			} else if token, bias := item.Item(0), item.Item(1).Raw(); token.Kind() == jsondoc.String {
				add(token.Text(), false, bias)
			} else {
				add(string(token.Raw()), true, bias)
			}
		}
	default:
		body.WrongKind(name, "an object or an array")
	}
	request.Sampling.LogitBias, request.TextBias = byID, byText
}
