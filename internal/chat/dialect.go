package chat

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

const quoted = `'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`

var (
	jinjaTags = regexp.MustCompile(`(?s)\{#.*?#\}|\{\{(?:` + quoted + `|[^'"])*?\}\}|\{%(?:` + quoted + `|[^'"])*?%\}`)
	// A match that is not a string is a use of one of pythonFilters.
	filterUses = regexp.MustCompile(`(?s)` + quoted + `|\|\s*(?:tojson|string|trim)\b`)
	literal    = regexp.MustCompile(`(?s)^\s*(?:` + quoted + `)\s*$`)
	escapes    = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
)

// compile reads a template as transformers does: with Jinja's trim_blocks and lstrip_blocks, and no final newline.
// The library's own trimming reaches past neighbouring tags, so text is trimmed here and handed over as string literals.
func compile(source string) (compiled *jinja.Template, err error) {
	source = strings.TrimSuffix(strings.ReplaceAll(strings.TrimPrefix(source, "\ufeff"), "\r\n", "\n"), "\n")
	source = shortenScans(source)
	var adapted strings.Builder
	addText := func(text string) {
		if strings.Contains(text, "{{") || strings.Contains(text, "{%") {
			adapted.WriteString(text) // an unclosed tag, for the library to report
		} else if text != "" {
			adapted.WriteString(`{{ "` + escapes.Replace(text) + `" }}`)
		}
	}
	rest := source
	for _, at := range jinjaTags.FindAllStringIndex(source, -1) {
		tag := source[at[0]:at[1]]
		addText(trimBefore(rest[:len(rest)-len(source[at[0]:])], tag, source[:at[0]]))
		adapted.WriteString(adaptTag(tag))
		rest = trimAfter(source[at[1]:], tag)
	}
	addText(rest)
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it cannot be parsed: %v", cause)
		}
	}()
	return jinja.Compile(adapted.String())
}

func trimBefore(text, tag, allBefore string) string {
	switch line := strings.TrimRight(allBefore, " \t"); {
	case tag[2] == '-':
		return strings.TrimRightFunc(text, unicode.IsSpace)
	case tag[1] != '{' && tag[2] != '+' && (line == "" || strings.HasSuffix(line, "\n")):
		return strings.TrimRight(text, " \t")
	}
	return text
}

func trimAfter(text, tag string) string {
	switch marker := tag[len(tag)-3]; {
	case marker == '-':
		return strings.TrimLeftFunc(text, unicode.IsSpace)
	case tag[1] != '{' && marker != '+':
		return strings.TrimPrefix(text, "\n")
	}
	return text
}

func adaptTag(tag string) string {
	switch tag[1] {
	case '%':
		tag = "{%" + strings.Trim(tag[2:len(tag)-2], "+") + "%}"
	case '{': // the library prints None as nothing, and 1.0 as 1
		if expression := strings.Trim(tag[2:len(tag)-2], "+-"); literal.MatchString(expression) {
			tag = "{{ " + expression + " }}"
		} else {
			tag = "{{ (" + expression + ")|string }}"
		}
	}
	return filterUses.ReplaceAllStringFunc(tag, func(match string) string {
		if match[0] == '|' {
			return "|" + filterPrefix + strings.TrimSpace(match[1:])
		}
		return match
	})
}
