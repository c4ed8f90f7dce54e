package chat

import (
	"cmp"
	"strings"

	"thimble/internal/grammar"
)

// qwenXML is the form of Qwen3-Coder, Qwen3.5 and later. A value is raw text between two line breaks.
var qwenXML = &family{
	recognises:  func(rendered string) bool { return strings.Contains(rendered, functionOpen+probeName) },
	thoughtOpen: "<think>", thoughtClose: "</think>", thoughtGap: "\n\n",
	callOpen: "<tool_call>", callClose: "</tool_call>", callGap: "\n", bareCall: functionOpen,
	readCall: readEitherCall, callGrammar: xmlCallGrammar,
}

const (
	functionOpen, functionClose   = "<function=", "</function>"
	parameterOpen, parameterClose = "<parameter=", "</parameter>"
	// doubtfulValue is how many bytes of an array or object are held back, in case it is not JSON after all.
	doubtfulValue = 64
)

func xmlCallGrammar(tool Function, w *grammarWriter) (*grammar.Expr, []string, error) {
	parameters, warnings, err := grammar.SchemaTagged(tool.Parameters,
		grammar.Tags{BeforeName: parameterOpen, AfterName: ">\n", EndValue: "\n" + parameterClose, After: "\n"}, w.budget)
	if err != nil {
		return nil, nil, err
	}
	return grammar.Seq(grammar.Literal("\n"+functionOpen+tool.Name+">\n"), parameters, grammar.Literal(functionClose+"\n")), warnings, nil
}

type xmlCall struct {
	*Parser
	tool     Function
	declared parameters
	given    map[string]bool
}

func readXMLCall(p *Parser) bool {
	name, _ := p.tagName(functionOpen)
	tool, declared := p.tool(name)
	if !declared {
		return false
	}
	p.emit(CallStart, name)
	c := xmlCall{p, tool, p.parametersOf(tool), map[string]bool{}}
	if p.spaces(); p.sees("{") {
		whole := p.arguments()
		if whole {
			c.ends()
		}
		return whole
	}
	separator := "{"
	for !c.ends() {
		key, ok := p.tagName(parameterOpen)
		if !ok {
			if p.runsOut(parameterOpen, functionClose) {
				p.commit()
			}
			return false
		}
		p.commit()
		p.emit(Arguments, separator+Quote(key)+":")
		types := anyType
		if c.given[key] = true; c.declared[key] != nil {
			types = cmp.Or(c.declared[key](), anyType)
		}
		if separator = ","; !c.typedValue(key, types) {
			return false
		}
	}
	p.emit(Arguments, strings.TrimPrefix(separator, ",")+"}")
	p.emit(CallEnd, "")
	return true
}

// tagName reads a tag such as <function=NAME>.
func (p *Parser) tagName(opening string) (name string, ok bool) {
	if !p.take(opening) {
		return "", false
	}
	name = p.span(longestName, func(b byte) bool { return b != '>' && b != '\n' && b != tokenMark[0] })
	if !p.take(">") {
		return "", false
	}
	if !p.Exact {
		name = strings.Trim(name, ` "'`)
	}
	return name, true
}

// ends takes the end of the function, which the model may have left out.
func (c xmlCall) ends() bool {
	c.spaces()
	return c.take(functionClose) || c.sees(c.tags.callClose) || c.turnEnds()
}

// typedValue reads a value as the first of its types that fits, and else as a string.
func (c xmlCall) typedValue(key string, types valueTypes) bool {
	c.take("\n")
	if types&stringType == 0 {
		kept, whole := c.try(doubtfulValue, func() bool { return c.jsonValue(types) })
		return whole || !kept && c.rawValue()
	}
	return types != stringType && c.attempt(func() bool {
		value, ok := c.capture(func() bool { return c.jsonValue(types) })
		c.emit(Arguments, value)
		return ok && (!c.Exact || fits(c.tool, key, value)) // the grammar may have let it through only as a string
	}) || c.rawValue()
}

// jsonValue allows space around a value only if it cannot be a string, in which the space would count.
func (c xmlCall) jsonValue(types valueTypes) bool {
	padded := types&stringType == 0
	if padded {
		c.spaces()
	}
	if types&objectType != 0 && c.sees("{") || types&arrayType != 0 && c.sees("[") {
		if !c.value(0) {
			if padded && !c.more() && c.limited {
				c.commit()
			}
			return false
		}
	} else if scalar, found := c.scalar(); found&types != 0 {
		c.emit(Arguments, scalar)
	} else {
		return false
	}
	for !c.valueEnds() {
		if !padded || c.span(1, among(" \t\r\n")) == "" {
			return false
		}
	}
	return true
}

func (c xmlCall) rawValue() bool {
	for c.emit(Arguments, `"`); !c.valueEnds(); c.emit(Arguments, escaped(c.character())) {
		if !c.more() || c.doubting && (c.sees(c.tags.thoughtClose) || c.sees(c.tags.callOpen)) {
			return false
		}
	}
	c.emit(Arguments, `"`)
	return true
}

// valueEnds takes the end of a value. A closing tag is one only if the call goes on after it, and a line that can
// only be the call's next part ends a value that lacks its tag.
func (c xmlCall) valueEnds() bool {
	return c.attempt(func() bool {
		newLine := c.take("\n")
		switch closed := c.take(parameterClose); {
		case c.Exact:
			return newLine && closed
		case closed:
			return c.ahead(func() bool { return c.ends() || c.sees(parameterOpen) || c.runsOut(parameterOpen, functionClose) })
		}
		return newLine && c.ahead(c.nextPart)
	})
}

func (c xmlCall) nextPart() bool {
	if c.sees(parameterOpen) {
		key, _ := c.tagName(parameterOpen)
		return c.declared[key] != nil && !c.given[key]
	}
	if !c.take(functionClose) && !c.sees(c.tags.callClose) {
		return false
	}
	c.spaces()
	c.take(c.tags.callClose)
	c.spaces()
	return c.sees(c.tags.callOpen) || c.turnEnds()
}
