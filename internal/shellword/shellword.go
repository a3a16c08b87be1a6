// Package shellword puts anybody's text in a script for sh, where it stays text.
package shellword

import "strings"

// Quote makes a text one word. It quotes even a plain one, which could otherwise be a keyword or an assignment.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// Join makes each text one word of a line.
func Join(texts []string) string {
	words := make([]string, len(texts))
	for i, text := range texts {
		words[i] = Quote(text)
	}
	return strings.Join(words, " ")
}
