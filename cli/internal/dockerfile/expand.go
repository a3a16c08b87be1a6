package dockerfile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// These bound what a file can make of its arguments, each of which may repeat earlier ones.
const (
	maxExpanded = 4096
	maxNesting  = 16
)

var (
	variableName = regexp.MustCompile(`^\w+`)
	errTooLong   = fmt.Errorf("a word comes to more than %d bytes, or nests more than %d deep", maxExpanded, maxNesting)
)

// An expander removes a word's quotes, and replaces its variables.
type expander struct {
	escape    rune
	variables map[string]string

	// rest is what has still to be read.
	rest  string
	depth int
}

func expand(word string, escape rune, variables map[string]string) (string, error) {
	e := expander{escape: escape, variables: variables, rest: word}
	return e.until(0)
}

// until expands up to a byte, which it consumes. Zero stands for the end of the word.
func (e *expander) until(end byte) (string, error) {
	e.depth++
	defer func() { e.depth-- }()
	var out strings.Builder
	for e.rest != "" {
		next := e.rest[0]
		e.rest = e.rest[1:]
		if next == end {
			return out.String(), nil
		}
		part, err := e.part(next, end == '"')
		if err != nil {
			return "", err
		}
		out.WriteString(part)
		if out.Len() > maxExpanded {
			return "", errTooLong
		}
	}
	if end != 0 {
		return "", fmt.Errorf("a %c is missing", end)
	}
	return out.String(), nil
}

// part expands what starts with a byte that has just been read.
func (e *expander) part(first byte, inQuotes bool) (string, error) {
	switch {
	case e.depth > maxNesting:
		return "", errTooLong
	case first == '$':
		return e.variable()
	case first == '"':
		return e.until('"')
	case first == '\'' && !inQuotes:
		literal, rest, closed := strings.Cut(e.rest, "'")
		if !closed {
			return "", errors.New("a ' is missing")
		}
		e.rest = rest
		return literal, nil
	case rune(first) == e.escape && e.rest != "":
		first, e.rest = e.rest[0], e.rest[1:]
	}
	return string([]byte{first}), nil
}

func (e *expander) variable() (string, error) {
	rest, hasBraces := strings.CutPrefix(e.rest, "{")
	name := variableName.FindString(rest)
	if name == "" && !hasBraces {
		return "$", nil
	}
	e.rest = rest[len(name):]
	value, isSet := e.variables[name]
	if !hasBraces {
		return value, nil
	}
	operator := ""
	for _, known := range []string{":-", ":+", ":?", "-", "+", "?", "##", "#", "%%", "%", "//", "/"} {
		if strings.HasPrefix(e.rest, known) {
			operator = known
			break
		}
	}
	e.rest = e.rest[len(operator):]
	word, err := e.until('}')
	if err != nil {
		return "", err
	}
	if unchecked, hasColon := strings.CutPrefix(operator, ":"); hasColon {
		operator, isSet = unchecked, value != ""
	}
	return apply(name, value, isSet, operator, word)
}

// apply computes ${NAME OPERATOR WORD}.
func apply(name, value string, isSet bool, operator, word string) (string, error) {
	switch operator {
	case "":
		if name == "" || word != "" {
			return "", fmt.Errorf("cannot read ${%s%s}", name, word)
		}
		return value, nil
	case "-":
		if isSet {
			return value, nil
		}
		return word, nil
	case "+":
		if isSet {
			return word, nil
		}
		return "", nil
	case "?":
		if isSet {
			return value, nil
		}
		return "", fmt.Errorf("%s is not set: %s", name, word)
	default:
		return replace(value, operator, word)
	}
}

// replace computes the operators that take a pattern.
func replace(value, operator, word string) (string, error) {
	replacement := ""
	if operator[0] == '/' {
		word, replacement, _ = strings.Cut(word, "/")
	}
	star := ".*"
	if operator == "#" || operator == "%" {
		star = ".*?"
	}
	pattern := strings.NewReplacer(`\*`, star, `\?`, ".").Replace(regexp.QuoteMeta(word))
	switch operator {
	case "#", "##":
		pattern = "^()" + pattern
	case "%":
		pattern = "^(.*)" + pattern + "$"
	case "%%", "/":
		pattern = "^(.*?)" + pattern
	default:
		pattern = "()" + pattern
	}
	if operator == "%%" {
		pattern += "$"
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return "", err
	}
	return compiled.ReplaceAllString(value, "${1}"+strings.ReplaceAll(replacement, "$", "$$")), nil
}
