// Package keyinput cleans up a key as an editor saved it or a person pasted it, and refuses a text that is not the
// key alone. A wrong key would fail at its origin, and credd would not scrub the real one from replies.
// No message quotes any of the text.
package keyinput

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"quoll/internal/hint"
)

const (
	// maxKey is more than servers take in a header.
	maxKey = 16 << 10

	// MaxInput leaves room for UTF-16, and for space around the key.
	MaxInput = 4 * maxKey
)

// Read returns up to MaxInput bytes of text. The input is UTF-8, or UTF-16 with a byte order mark.
func Read(input io.Reader) (string, error) {
	decoded := transform.NewReader(input, encoding.BOMOverride(transform.Nop))
	data, err := io.ReadAll(io.LimitReader(decoded, MaxInput+1))
	if err == nil && len(data) > MaxInput {
		problem := fmt.Sprintf("the input is over %d bytes, so nothing was stored", MaxInput)
		return "", hint.New(problem, "give the key alone")
	}
	return string(data), err
}

// Trim drops the space around a key, and the marks that cannot be seen anywhere in it: byte order marks,
// zero-width spaces, soft hyphens and the like. A byte that is not UTF-8 becomes U+FFFD.
func Trim(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		//guard:key-marks
		if unicode.In(r, unicode.Cf, unicode.Variation_Selector) {
			return -1
		}
		return r
	}, text))
}

// flaw is a sign that a text is not the key alone, as it was issued.
type flaw struct {
	pattern *regexp.Regexp
	problem string
	hint    string
}

var flaws = []flaw{
	{
		pattern: regexp.MustCompile(`\x00`),
		problem: "has NUL bytes, as UTF-16 has when it is saved with no byte order mark",
		hint:    "save it as UTF-8",
	},
	{
		pattern: regexp.MustCompile(`\x{FFFD}`),
		problem: "is not UTF-8",
		hint:    "save it as UTF-8",
	},
	{
		pattern: regexp.MustCompile(`[\r\n\v\f\x{85}\p{Zl}\p{Zp}]`),
		problem: "has more than one line",
		hint:    "give the key alone, and join it if it was wrapped",
	},
	{
		pattern: regexp.MustCompile(`\p{Cc}`),
		problem: "has a control character, such as a tab or an arrow key's code",
		hint:    "copy the key alone, as plain text",
	},
	{
		pattern: regexp.MustCompile(`[^\P{Zs} ]| {2}`),
		problem: "has a no-break space or several spaces inside it",
		hint:    "copy the key again, and join it if it was wrapped",
	},
	{
		pattern: regexp.MustCompile(`^(export +|set +|\$env:)?[A-Z][A-Z0-9]*(_[A-Z0-9]+)+ *[=:] *[^= ]|^export `),
		problem: "starts with the name of a variable",
		hint:    "give only what follows the name",
	},
	{
		pattern: regexp.MustCompile("^[\"'`\\p{Pi}\\p{Pf}„].*[\"'`\\p{Pi}\\p{Pf}][,;]?$|^<.*>$"),
		problem: "is in quotes or brackets",
		hint:    "give only what is between them",
	},
	{
		pattern: regexp.MustCompile(`(?i)^(bearer|authorization:|[a-z-]*api-key:) `),
		problem: "starts with Bearer or a header's name",
		hint:    "give only the key, and have the guest send that word before the placeholder",
	},
	{
		pattern: regexp.MustCompile(`[…•●]|\*{4}|^[\w-]+\.{3}\w{0,8}$`),
		problem: "is shortened or masked, as a web page shows a key",
		hint:    "copy the whole key, or make a new one",
	},
	{
		pattern: regexp.MustCompile(`[^\P{Pd}-]|[\p{Pi}\p{Pf}\x{2212}\x{FF01}-\x{FF5E}]`),
		problem: "has a typographic dash or quote, or a full-width character",
		hint:    "copy the key from where it was issued, as plain text",
	},
}

// Clean returns the key in a text, or says why the text is not one. subject names the text in that message.
func Clean(subject, text string) (string, error) {
	key := Trim(text)
	if key == "" {
		return "", fmt.Errorf("%s is empty", subject)
	}
	for _, f := range flaws {
		if f.pattern.MatchString(key) {
			return "", hint.New(subject+" "+f.problem, f.hint)
		}
	}
	if len(key) > maxKey {
		problem := fmt.Sprintf("%s cannot go in an HTTP header, since it is over %d bytes", subject, maxKey)
		return "", hint.New(problem, "give the key alone")
	}
	return key, nil
}
