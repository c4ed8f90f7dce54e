package chat

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// pythonJSON is the tojson of transformers. The library's own sorts the keys of indented output and prints 1.0 as 1.
func pythonJSON(args []jinja.Value, options map[string]jinja.Value) jinja.Value {
	w := jsonWriter{comma: ", ", colon: ": "}
	if indent := options["indent"]; indent.IsInt() {
		w.comma, w.newline, w.indent = ",", "\n", strings.Repeat(" ", int(min(max(indent.AsInt(), 0), 16)))
	}
	if separators := options["separators"]; separators.IsList() && separators.AsList().Len() == 2 {
		w.comma, w.colon = separators.AsList().Get(0).String(), separators.AsList().Get(1).String()
	}
	w.write(args[0], 0)
	return jinja.NewString(w.String())
}

type jsonWriter struct {
	strings.Builder
	comma, colon, newline, indent string
}

func (w *jsonWriter) write(v jinja.Value, depth int) {
	switch {
	case v.IsString() && strings.HasPrefix(v.AsString(), longInteger):
		w.WriteString(v.AsString())
	case v.IsString():
		w.quote(v.AsString())
	case v.IsBool():
		w.WriteString(strconv.FormatBool(v.AsBool()))
	case v.IsInt():
		w.WriteString(strconv.FormatInt(v.AsInt(), 10))
	case v.IsFloat():
		w.WriteString(pythonFloat(v.AsFloat()))
	case v.IsList():
		w.group("[", "]", v.AsList().Len(), depth, func(i int) { w.write(v.AsList().Get(i), depth+1) })
	case v.IsDict():
		w.group("{", "}", v.AsDict().Len(), depth, func(i int) {
			key := v.AsDict().Keys[i]
			w.quote(key)
			w.WriteString(w.colon)
			w.write(v.AsDict().Data[key], depth+1)
		})
	default:
		w.WriteString("null")
	}
}

func (w *jsonWriter) group(opening, closing string, count, depth int, item func(int)) {
	w.WriteString(opening)
	for i := range count {
		if i > 0 {
			w.WriteString(w.comma)
		}
		w.WriteString(w.newline + strings.Repeat(w.indent, depth+1))
		item(i)
	}
	if count > 0 {
		w.WriteString(w.newline + strings.Repeat(w.indent, depth))
	}
	w.WriteString(closing)
}

func (w *jsonWriter) quote(text string) {
	if !utf8.ValidString(text) {
		text = string([]rune(text)) // each bad byte becomes U+FFFD
	}
	w.Grow(len(text) + 2)
	w.WriteByte('"')
	done := 0
	for at, b := range []byte(text) {
		if b >= ' ' && b != '"' && b != '\\' {
			continue
		}
		w.WriteString(text[done:at])
		if done = at + 1; strings.IndexByte(shortEscaped, b) >= 0 {
			w.WriteByte('\\')
			w.WriteByte(shortEscapes[strings.IndexByte(shortEscaped, b)])
		} else {
			fmt.Fprintf(w, `\u%04x`, b)
		}
	}
	w.WriteString(text[done:])
	w.WriteByte('"')
}

const shortEscaped, shortEscapes = "\"\\\b\f\n\r\t", `"\bfnrt`

func pythonFloat(x float64) string {
	if size := math.Abs(x); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(x, 'e', -1, 64)
	}
	text := strconv.FormatFloat(x, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}
