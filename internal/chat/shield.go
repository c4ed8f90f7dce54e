package chat

import (
	"strings"
	"unicode/utf8"

	"thimble/internal/tokenizer"
)

// Text goes through a template with a wedge in each spelling of a special token, which is pulled out once the
// real tokens have been found. These are Unicode noncharacters; the mark is escaped in case a text has it anyway.
const (
	mark        = "\ufdd0"
	wedge       = mark + "\ufdd1"
	escapedMark = mark + "\ufdd2"
)

var unshield = strings.NewReplacer(wedge, "", escapedMark, mark)

// shield spares the user-defined tokens of a reply, such as <think>, because the model wrote them as tokens.
func shield(vocabulary *tokenizer.Tokenizer, text string, isReply bool) string {
	text = strings.ReplaceAll(text, mark, escapedMark)
	var shielded strings.Builder
	done := 0
	for i := range text {
		id := vocabulary.SpecialAt(text[i:], true)
		if id == tokenizer.None || isReply && vocabulary.Kind(id) == tokenizer.UserDefined {
			continue
		}
		_, size := utf8.DecodeRuneInString(text[i:])
		shielded.WriteString(text[done:i+size] + wedge)
		done = i + size
	}
	if done == 0 {
		return text
	}
	return shielded.String() + text[done:]
}
