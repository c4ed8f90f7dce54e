package api

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"thimble/internal/chat"
	"thimble/internal/jsondoc"
)

// Limits of a conversation.
const (
	MaxMessages = 32768
	// MaxParts bounds the parts of one message's content, and its calls.
	MaxParts         = 4096
	MaxTools         = 2048
	MaxToolNameBytes = 512
	maxKwargs        = 1024
)

// unreadable names, by the type of a part, what a model of text cannot take in.
var unreadable = map[string]string{
	"image": "an image", "image_url": "an image", "input_image": "an image", "computer_screenshot": "an image",
	"audio": "a sound", "audio_url": "a sound", "input_audio": "a sound", "video": "a video", "video_url": "a video", "input_video": "a video",
	"file": "a file", "input_file": "a file", "document": "a file",
}

// ReadContent reads a string or a list of parts, in any of the formats. other may take a part that is not text.
func ReadContent(message *Object, name string, other func(kind string, part *Object) (text string, taken bool)) string {
	switch message.Kind(name) {
	case jsondoc.Null, jsondoc.String:
		return message.Text(name)
	case jsondoc.Array:
	default:
		message.WrongKind(name, "a string or an array of parts")
	}
	var texts []string
	for _, part := range message.Objects(name, MaxParts) {
		kind, text, taken := part.Name("type"), "", false
		if other != nil {
			text, taken = other(kind, part)
		}
		if !taken {
			text = partText(kind, part)
		}
		if text != "" {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n")
}

func partText(kind string, part *Object) string {
	switch kind {
	case "text", "input_text", "output_text", "reasoning_text", "summary_text":
		return part.Text("text")
	case "refusal":
		return part.Text("refusal")
	}
	what, known := unreadable[kind]
	if !known {
		part.Warn("a part of the type %.40q was replaced by a note, because it is not known", kind)
		return "[Something was attached here that you cannot read.]"
	}
	part.Warn("%s was replaced by a note, because the model reads only text", what)
	return "[There was " + what + " here. You cannot see or hear it, because you read only text; say so if it matters.]"
}

// ReadToolName reads a name that the markup of a call can hold.
func ReadToolName(tool *Object) string {
	name := tool.Name("name")
	if len(name) > MaxToolNameBytes || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r == '>' }) {
		tool.Fail("name", "may have at most %d bytes, and no line break or >", MaxToolNameBytes)
	}
	return name
}

// LeaveOutTool notes a tool that its vendor's servers would run or define.
func LeaveOutTool(tool *Object, kind string) {
	tool.Warn("a tool of the type %.40q was left out, because only its vendor can provide it", kind)
}

// CheckToolChoice refuses a choice that no reply could meet.
func (r *Request) CheckToolChoice(body *Object) {
	declared := map[string]bool{}
	for _, tool := range r.Chat.Tools {
		declared[tool.Name] = true
	}
	for _, name := range r.ToolChoice.Names {
		if !declared[name] {
			body.Fail("tool_choice", `names %.80q, which is not in "tools"`, name)
		}
	}
	if r.ToolChoice.Required && len(declared) == 0 {
		body.Fail("tool_choice", `asks for a call, and "tools" holds no function`)
	}
}

// Callable lists the tools that the reply may call.
func (r *Request) Callable() []chat.Function {
	return slices.DeleteFunc(slices.Clone(r.Chat.Tools), func(tool chat.Function) bool {
		return r.ToolChoice.None || len(r.ToolChoice.Names) > 0 && !slices.Contains(r.ToolChoice.Names, tool.Name)
	})
}

// AddKwargs adds variables for the template, and heeds the two that the server acts on too.
func (r *Request) AddKwargs(more map[string]json.RawMessage) {
	all := map[string]json.RawMessage{}
	maps.Copy(all, r.Chat.Kwargs)
	maps.Copy(all, more)
	r.Chat.Kwargs = all
	if value := string(more["enable_thinking"]); value == "true" || value == "false" {
		r.setThinking(value == "true")
	}
	if value := string(more["preserve_thinking"]); value == "true" || value == "false" {
		r.Chat.KeepThoughts = new(value == "true")
	}
}
