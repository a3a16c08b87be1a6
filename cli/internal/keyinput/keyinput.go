// Package keyinput turns a key, as an editor saved it or a person pasted it, into the key. A wrong one would
// fail at its origin, and leave the real one unscrubbed. No message quotes any of it.
package keyinput

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxKey is more than servers take in a header.
	maxKey = 16 << 10

	// MaxInput leaves room for UTF-16, and for space around the key.
	MaxInput = 4 * maxKey
)

// Read takes UTF-8, or UTF-16 with a byte order mark.
func Read(input io.Reader) (string, error) {
	decoded := transform.NewReader(input, encoding.BOMOverride(transform.Nop))
	data, err := io.ReadAll(io.LimitReader(decoded, MaxInput+1))
	if err == nil && len(data) > MaxInput {
		return "", fmt.Errorf("the input is over %d bytes, so nothing was stored\nhint: give the key alone", MaxInput)
	}
	return string(data), err
}

// Trim drops the space around a key, and the marks that cannot be seen anywhere in it: byte order marks,
// zero-width spaces, soft hyphens and the like. A byte that is not UTF-8 becomes U+FFFD.
func Trim(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cf, unicode.Variation_Selector) {
			return -1
		}
		return r
	}, text))
}

// A flaw is a sign that a text is not the key alone, as it was issued.
type flaw struct {
	sign        *regexp.Regexp
	cause, cure string
}

var flaws = []flaw{
	{regexp.MustCompile(`\x00`), "has NUL bytes, as UTF-16 has when it is saved with no byte order mark", "save it as UTF-8"},
	{regexp.MustCompile(`\x{FFFD}`), "is not UTF-8", "save it as UTF-8"},
	{regexp.MustCompile(`[\r\n\v\f\x{85}\p{Zl}\p{Zp}]`), "has more than one line", "give the key alone, and join it if it was wrapped"},
	{regexp.MustCompile(`\p{Cc}`), "has a control character, such as a tab or an arrow key's code", "copy the key alone, as plain text"},
	{regexp.MustCompile(`[^\P{Zs} ]| {2}`), "has a no-break space or several spaces inside it", "copy the key again, and join it if it was wrapped"},
	{regexp.MustCompile(`^(export +|set +|\$env:)?[A-Z][A-Z0-9]*(_[A-Z0-9]+)+ *[=:] *[^= ]|^export `), "starts with the name of a variable", "give only what follows the name"},
	{regexp.MustCompile("^[\"'`\\p{Pi}\\p{Pf}„].*[\"'`\\p{Pi}\\p{Pf}][,;]?$|^<.*>$"), "is in quotes or brackets", "give only what is between them"},
	{regexp.MustCompile(`(?i)^(bearer|authorization:|[a-z-]*api-key:) `), "starts with Bearer or a header's name", "give only the key, and have the guest send that word before the placeholder"},
	{regexp.MustCompile(`[…•●]|\*{4}|^[\w-]+\.{3}\w{0,8}$`), "is shortened or masked, as a web page shows a key", "copy the whole key, or make a new one"},
	{regexp.MustCompile(`[^\P{Pd}-]|[\p{Pi}\p{Pf}\x{2212}\x{FF01}-\x{FF5E}]`), "has a typographic dash or quote, or a full-width character", "copy the key from where it was issued, as plain text"},
}

// Clean returns the key, or says why the text is none. The subject names the text in that message.
func Clean(subject, text string) (string, error) {
	key := Trim(text)
	if key == "" {
		return "", fmt.Errorf("%s is empty", subject)
	}
	for _, f := range flaws {
		if f.sign.MatchString(key) {
			return "", fmt.Errorf("%s %s\nhint: %s", subject, f.cause, f.cure)
		}
	}
	if len(key) > maxKey {
		return "", fmt.Errorf("%s cannot go in an HTTP header, since it is over %d bytes\nhint: give the key alone", subject, maxKey)
	}
	return key, nil
}
