// Package httppath has the paths of HTTP rules: the one spelling that a request's path is given before
// it is checked and sent, and the patterns that it is checked against. The guest chooses those paths.
package httppath

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	escape = regexp.MustCompile(`%[0-9a-fA-F]{2}`)

	// A client encodes these before it sends a path.
	unsendable = regexp.MustCompile(`[^!-~]|["#<>^{|}\x60]`)

	// Decoding these changes no path's meaning, by RFC 3986.
	unreserved = regexp.MustCompile(`^[a-zA-Z0-9._~-]$`)

	// Some servers decode before they split a path, and some drop what follows a semicolon, or spaces.
	hiddenDots = regexp.MustCompile(`(^|/)\.\.?[ .]*($|[/;?#])`)
)

// Normalise takes a path as it is in a request. It decodes what need not be encoded, and removes dot
// segments and repeated slashes. It refuses a path that servers disagree about even then.
func Normalise(escaped string) (string, error) {
	if !strings.HasPrefix(escaped, "/") {
		return "", errors.New("it does not start with /")
	}
	if _, err := url.PathUnescape(escaped); err != nil {
		return "", errors.New("it has a % that encodes nothing")
	}
	spelled := escape.ReplaceAllStringFunc(escaped, func(code string) string {
		plain, _ := url.PathUnescape(code) // The pattern admits only whole escapes.
		if unreserved.MatchString(plain) {
			return plain
		}
		return strings.ToUpper(code)
	})
	clean := path.Clean(spelled)
	last := spelled[strings.LastIndex(spelled, "/")+1:]
	if clean != "/" && (last == "" || last == "." || last == "..") {
		clean += "/"
	}
	plain, _ := url.PathUnescape(clean) // The escapes were checked above.
	switch {
	case hiddenDots.MatchString(plain):
		return "", errors.New("it hides a dot segment")
	case escape.MatchString(plain):
		return "", errors.New("it is encoded twice")
	case strings.ContainsFunc(plain, func(r rune) bool { return r == '\\' || unicode.IsControl(r) }):
		return "", errors.New("it holds a backslash or a control character")
	}
	return clean, nil
}

// A Pattern is a path in which * stands for any part of one segment, and ** for any number of whole ones.
// If it has a query, a request must have exactly that. Otherwise it may have any.
type Pattern struct {
	text, query string
	path        *regexp.Regexp
}

// Parse reads a pattern as the user typed it, and normalises it as a request's path would be.
func Parse(text string) (Pattern, error) {
	typed, query, _ := strings.Cut(strings.TrimSpace(text), "?")
	sent := unsendable.ReplaceAllStringFunc(typed, url.PathEscape)
	normal, err := Normalise(sent)
	if err != nil {
		return Pattern{}, fmt.Errorf("%q cannot be a path: %w", text, err)
	}
	segments := strings.Split(normal[1:], "/")
	if slices.ContainsFunc(segments, func(s string) bool { return s != "**" && strings.Contains(s, "**") }) {
		return Pattern{}, fmt.Errorf("in %q, ** must stand alone between slashes, as in /v1/**", text)
	}
	var expression strings.Builder
	for _, segment := range segments {
		switch segment {
		case "**":
			expression.WriteString(`(/.*)?`)
		case "*":
			expression.WriteString("/" + inSegment + "+")
		default:
			expression.WriteString("/" + strings.ReplaceAll(regexp.QuoteMeta(segment), `\*`, inSegment+"*"))
		}
	}
	compiled, err := regexp.Compile("^" + expression.String() + "$")
	if err != nil {
		return Pattern{}, err
	}
	return Pattern{text: strings.TrimSuffix(normal+"?"+query, "?"), query: query, path: compiled}, nil
}

// inSegment is any character but a slash, encoded or not.
const inSegment = `([^/%]|%[^2].|%2[^F])`

// IgnoringCase returns the pattern with its path matched however that is capitalised.
func (p Pattern) IgnoringCase() Pattern {
	p.path = regexp.MustCompile("(?i)" + p.path.String())
	return p
}

// String returns the pattern in a form that Parse reads.
func (p Pattern) String() string { return p.text }

// Matches reports whether the pattern covers a request. The path must have been normalised.
func (p Pattern) Matches(path, query string) bool {
	return (p.query == "" || p.query == query) && p.path.MatchString(path)
}
