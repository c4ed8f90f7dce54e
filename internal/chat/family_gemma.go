package chat

import (
	"strings"

	"thimble/internal/grammar"
)

// gemma is the form of Gemma 4: call:NAME{key:value}, where a token stands at both ends of each string.
// Calls and their results are all part of the model's turn.
var gemma = &family{
	recognises:  func(rendered string) bool { return strings.Contains(rendered, "<|tool_call>"+gemmaCall+probeName) },
	thoughtOpen: "<|channel>", thoughtLabel: "thought", thoughtClose: "<channel|>",
	callOpen: "<|tool_call>", callClose: "<tool_call|>", quote: gemmaQuote,
	resultClose: "<tool_response|>", turnEnd: "<turn|>\n", replyStart: "<|turn>model\n",
	readCall: readGemmaCall, callGrammar: gemmaCallGrammar,
}

const gemmaCall, gemmaQuote = "call:", `<|"|>`

func gemmaCallGrammar(tool Function, w *grammarWriter) (*grammar.Expr, []string, error) {
	arguments, warnings, err := grammar.SchemaArguments(tool.Parameters, grammar.Style{Quote: w.spell(gemmaQuote), BareKeys: true, Compact: true}, w.budget)
	if err != nil {
		return nil, nil, err
	}
	return grammar.Seq(grammar.Literal(gemmaCall+tool.Name), arguments), warnings, nil
}

func readGemmaCall(p *Parser, tagged bool) bool {
	if !p.take(gemmaCall) {
		return tagged && readJSONCall(p, tagged)
	}
	name := strings.TrimSpace(p.span(longestName, func(b byte) bool { return b != '{' && b != '\n' && b != tokenMark[0] }))
	if _, declared := p.tool(name); !declared {
		return false
	}
	if p.emit(CallStart, name); !tagged || !p.sees(p.tags.callClose) {
		return p.arguments()
	}
	p.emit(Arguments, "{}")
	p.emit(CallEnd, "")
	return true
}

// tokenQuoted reads a string that has no escapes, and that only the quote token ends.
func (p *Parser) tokenQuoted() bool {
	if !p.take(p.tags.quote) {
		return false
	}
	for p.emit(Arguments, `"`); !p.take(p.tags.quote); p.emit(Arguments, escaped(p.character())) {
		if !p.more() {
			return false
		}
	}
	p.emit(Arguments, `"`)
	return true
}

// bareKey reads a name without quotes, which may hold spaces and any letters.
func (p *Parser) bareKey() bool {
	ends := among(":,{}[]\n" + tokenMark)
	name := strings.TrimSpace(p.span(longestName, func(b byte) bool { return !ends(b) }))
	if name == "" || !p.sees(":") {
		return false
	}
	p.emit(Arguments, Quote(name))
	return true
}
