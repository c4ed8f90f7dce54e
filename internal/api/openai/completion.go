package openai

import (
	"thimble/internal/api"
	"thimble/internal/api/llamacpp"
	"thimble/internal/jsondoc"
)

const textObject = "text_completion"

// DecodeCompletion reads a request to /v1/completions.
func DecodeCompletion(body *api.Object, request *api.Request) (api.Encoder, error) {
	body.Require("prompt")
	request.Prompt = llamacpp.ReadPrompt(body, "prompt")
	encoder := &textEncoder{readReply(body, request, "cmpl-")}
	if body.Kind("logprobs") == jsondoc.Boolean {
		readLogprobs(body, request)
	} else if llamacpp.ReadTopLogprobs(body, "logprobs", request) {
		request.Logprobs = true
	}
	llamacpp.RefuseIfSet(body, "echo", "suffix")
	return encoder, body.Err()
}

type textEncoder struct{ reply }

type textChoice struct {
	Text string `json:"text"`
	choice
}

func (e *textEncoder) Frames(event api.Event) []api.Frame {
	c := textChoice{event.Text, e.choice(event.Tokens(), event.End)}
	switch {
	case event.End != nil:
		return e.closing(textObject, c, event)
	case e.shows(event):
		return []api.Frame{e.chunk(textObject, c, event)}
	}
	return nil
}

func (e *textEncoder) Whole(whole *api.Reply) any {
	return e.whole(textObject, textChoice{whole.Text(), e.choice(whole.Tokens, whole.End)}, whole)
}
