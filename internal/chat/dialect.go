package chat

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/ardanlabs/jinja"
)

const jsonFilter = "python_tojson"

const quoted = `'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`

var (
	tags = regexp.MustCompile(`(?s)\{#.*?#\}|\{\{(?:` + quoted + `|[^'"])*?\}\}|\{%(?:` + quoted + `|[^'"])*?%\}`)
	// A match that is not a string is a use of the filter.
	jsonFilters    = regexp.MustCompile(`(?s)` + quoted + `|\|\s*tojson\b`)
	generationTags = regexp.MustCompile(`^\{%(-?)\s*(?:end)?generation\s*(-?)%\}$`)
)

// compile reads a template as transformers does: with Jinja's trim_blocks and lstrip_blocks, which the library
// lacks, and with no final newline.
func compile(source string) (compiled *jinja.Template, err error) {
	source = strings.TrimSuffix(strings.ReplaceAll(strings.TrimPrefix(source, "\ufeff"), "\r\n", "\n"), "\n")
	var plain strings.Builder
	done := 0
	for _, at := range tags.FindAllStringIndex(source, -1) {
		before, tag := source[done:at[0]], source[at[0]:at[1]]
		if done = at[1]; !strings.HasPrefix(tag, "{{") {
			if line := strings.TrimRight(source[:at[0]], " \t"); tag[2] != '+' && (line == "" || strings.HasSuffix(line, "\n")) {
				before = strings.TrimRight(before, " \t")
			}
			if strings.HasPrefix(source[done:], "\n") && tag[len(tag)-3] != '+' {
				done++
			}
		}
		plain.WriteString(before + adaptTag(tag))
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it cannot be parsed: %v", cause)
		}
	}()
	return jinja.Compile(plain.String() + source[done:])
}

func adaptTag(tag string) string {
	tag = generationTags.ReplaceAllString(tag, "{#$1 $2#}")
	if rest, ok := strings.CutPrefix(tag, "{%+"); ok {
		tag = "{%" + rest
	}
	if rest, ok := strings.CutSuffix(tag, "+%}"); ok {
		tag = rest + "%}"
	}
	return jsonFilters.ReplaceAllStringFunc(tag, func(match string) string {
		if match[0] == '|' {
			return "|" + jsonFilter
		}
		return match
	})
}
