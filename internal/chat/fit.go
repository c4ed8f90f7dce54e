package chat

import (
	"sync"

	"thimble/internal/grammar"
)

const endOfBytes = 256

var byteVocabulary = sync.OnceValue(func() *grammar.Vocabulary {
	return grammar.NewVocabulary(endOfBytes+1, func(id int32) string {
		if id == endOfBytes {
			return ""
		}
		return string([]byte{byte(id)})
	}, []int32{endOfBytes})
})

// fits reports whether a tool's schema allows a JSON value for a parameter.
func fits(tool Function, key, value string) bool {
	arguments, _, err := grammar.SchemaArguments(tool.Parameters, grammar.Style{}, new(grammar.Budget))
	if err != nil {
		return false
	}
	compiled, err := grammar.Compile(arguments)
	if err != nil {
		return false
	}
	matcher, err := grammar.NewMatcher(compiled, byteVocabulary())
	if err != nil {
		return false
	}
	for _, b := range []byte("{" + Quote(key) + ":" + value) {
		if !matcher.Allows(int32(b)) || matcher.Accept(int32(b)) != nil {
			return false
		}
	}
	return matcher.Allows(',') || matcher.Allows('}')
}
