package chat

import (
	"encoding/json"
	"strings"

	"thimble/internal/grammar"
)

// taggedJSON is the form of Qwen2.5 and Qwen3, and the one taught to a model whose template has no tools.
var taggedJSON = &family{
	recognises:  func(rendered string) bool { return strings.Contains(rendered, "<tool_call>") },
	thoughtOpen: "<think>", thoughtClose: "</think>", thoughtGap: "\n\n",
	callOpen: "<tool_call>", callClose: "</tool_call>", callGap: "\n",
	readCall: readEitherCall, callGrammar: jsonCallGrammar("arguments", "\n"),
}

// llamaJSON is the form of Llama 3: the whole reply is one object.
var llamaJSON = &family{
	recognises: func(rendered string) bool {
		return strings.Contains(rendered, `{"name": "`+probeName+`", "parameters"`)
	},
	thoughtOpen: "<think>", thoughtClose: "</think>", thoughtGap: "\n\n",
	callGap:  "\n",
	readCall: readEitherCall, callGrammar: jsonCallGrammar("parameters", ""),
}

func jsonCallGrammar(key, padding string) func(Function, *grammarWriter) (*grammar.Expr, []string, error) {
	return func(tool Function, w *grammarWriter) (*grammar.Expr, []string, error) {
		arguments, warnings, err := grammar.SchemaArguments(tool.Parameters, grammar.Style{}, w.budget)
		if err != nil {
			return nil, nil, err
		}
		return grammar.Seq(grammar.Literal(padding+`{"name": `+Quote(tool.Name)+`, "`+key+`": `), arguments, grammar.Literal("}"+padding)), warnings, nil
	}
}

// readJSONCall reads {"name": ..., "arguments": ...}, with its members in any order.
func readJSONCall(p *Parser, tagged bool) bool {
	if !p.take("{") {
		return false
	}
	name, early, whole := "", 0, false
	for p.spaces(); p.more() && !p.sees("}"); p.spaces() {
		start := p.at
		key, ok := p.shortString()
		if p.spaces(); !ok || !p.take(":") {
			p.at = start
			break
		}
		p.spaces()
		switch isArguments := key == "arguments" || key == "parameters"; {
		case key == "name" && name == "":
			name, _ = p.shortString()
			if _, declared := p.tool(name); !declared {
				return false
			}
			p.emit(CallStart, name)
		case isArguments && name != "" && !whole:
			if whole = p.arguments(); !whole {
				return false
			}
		default:
			if isArguments {
				early = p.at
			}
			if !isArguments && !tagged && !whole && key != "type" || !p.skipValue() {
				return whole
			}
		}
		p.spaces()
		p.take(",")
	}
	end := p.at
	switch {
	case whole:
	case name != "" && early > 0:
		if p.at = early; !p.arguments() {
			return false
		}
	case name != "" && tagged && p.sees("}"):
		p.emit(Arguments, "{}")
		p.emit(CallEnd, "")
	default:
		return false
	}
	for p.at = end; p.attempt(func() bool { p.spaces(); return p.take("}") }); {
	}
	return true
}

// arguments reads an object, or a string that holds one, and ends the call.
func (p *Parser) arguments() bool {
	switch {
	case p.take("null"):
		p.emit(Arguments, "{}")
	case p.sees(`"`):
		text, ok := p.capturedString(never)
		if text = strings.TrimSpace(text); !ok || !strings.HasPrefix(text, "{") || !json.Valid([]byte(text)) {
			return false
		}
		p.emit(Arguments, text)
	case p.ahead(p.opensObject):
		if p.commit(); !p.value(0) {
			return false
		}
	default:
		return false
	}
	p.emit(CallEnd, "")
	return true
}

// opensObject reports whether an object starts well enough to be streamed.
func (p *Parser) opensObject() bool {
	if !p.take("{") {
		return false
	}
	p.spaces()
	return p.sees("}") || p.key() || !p.more() && p.limited
}
