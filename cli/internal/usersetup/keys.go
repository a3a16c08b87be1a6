package usersetup

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"quoll/internal/readfile"
	"quoll/internal/settingsfile"
)

// This file finds keys in a text, by their form, by the word before them, or because the user has them elsewhere.

// minKey is the length from which a value may be a key.
const minKey = 12

const token = `([\w.+/~-]{16,200})`

// A keyForm matches from the start of a word that is cheap to search for, in lower case. If it has a group, that is
// the part which must look random.
type keyForm struct {
	words   []string
	pattern *regexp.Regexp
}

func form(words, pattern string) keyForm {
	return keyForm{strings.Fields(words), regexp.MustCompile(`^(?:` + pattern + `)`)}
}

// keyForms are compiled only by a command that needs them.
var keyForms = sync.OnceValue(func() []keyForm {
	return []keyForm{
		form("sk- sk_live_ ghp_ gho_ ghs_ ghu_ github_pat_ glpat- xoxb- xoxp- npm_ hf_", `[a-z_]+[-_]([\w-]{24,200})`),
		form("akia aiza", `AKIA[A-Z2-7]{16}\b|AIza[\w-]{35}`),
		form("eyj", `eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.`),
		form("-----begin", `-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\\nr]+[A-Za-z0-9+/]{40}`),
		form("bearer basic", `(?i:bearer|basic) +`+token),
		form("key token secret password", `(?i:key|token|secret|password)\\?["']?(?:\s*[=:]\s*| )\\?["']?`+token),
		form("://", `://(?:[^\s/:@]*:)?([^\s/:@$<{]{8,200})@`),
	}
})

// secretName matches the name of a variable or a setting that holds a key.
var secretName = regexp.MustCompile(`(?i)(key|token|secret|password|authorization|credentials?)$`)

// A keyFinder has the keys that the user is known to have.
type keyFinder struct{ known []string }

// knownKeys are those in the environment, and in the agent's own settings and credentials.
func (s Source) knownKeys() keyFinder {
	var k keyFinder
	note := func(name, value string) {
		value = strings.TrimPrefix(value, "Bearer ")
		if secretName.MatchString(name) && len(value) >= minKey && !strings.ContainsAny(value[:1], "/~$") {
			k.known = append(k.known, value)
		}
	}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		note(name, value)
	}
	paths := []string{s.serversPath()}
	for _, name := range []string{s.Preset.Settings, ".credentials.json", "auth.json", "oauth_creds.json"} {
		path, _ := s.place(name)
		paths = append(paths, path)
	}
	for _, path := range paths {
		data, _ := readfile.Regular(path, maxFile) // Most are missing.
		table, _ := settingsfile.Parse(path, data) // One that is malformed is not copied either.
		settingsfile.Each(table, note)
	}
	return k
}

func (k keyFinder) isInSetting(name, text string) bool { return k.isIn(name + "=" + text) }

// isIn reports whether a text seems to hold a key.
//
//guard:finding-keys false
func (k keyFinder) isIn(text string) bool {
	if slices.ContainsFunc(k.known, func(key string) bool { return strings.Contains(text, key) }) {
		return true
	}
	lower := lowerASCII(text)
	for _, f := range keyForms() {
		if slices.ContainsFunc(f.words, func(word string) bool { return f.isAtAny(text, lower, word) }) {
			return true
		}
	}
	return false
}

// lowerASCII leaves every byte at its offset.
func lowerASCII(text string) string {
	lower := []byte(text)
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' {
			lower[i] = b + 'a' - 'A'
		}
	}
	return string(lower)
}

func (f keyForm) isAtAny(text, lower, word string) bool {
	const window = 1024
	for start := 0; ; start += len(word) {
		found := strings.Index(lower[start:], word)
		if found < 0 {
			return false
		}
		start += found
		// "task-..." is no key, though "apiKey" names one.
		isInWord := strings.ContainsAny(word[len(word)-1:], "-_") && start > 0 && unicode.IsLetter(rune(text[start-1]))
		match := f.pattern.FindStringSubmatch(text[start:min(start+window, len(text))])
		if !isInWord && match != nil && (len(match) == 1 || looksRandom(match[1])) {
			return true
		}
	}
}

// looksRandom passes over the words and the rows of x that stand for a key in an example.
func looksRandom(text string) bool {
	distinct := slices.Compact(slices.Sorted(slices.Values([]byte(text))))
	return strings.ContainsFunc(text, unicode.IsDigit) && strings.ContainsFunc(text, unicode.IsLetter) &&
		len(distinct) >= min(len(text)/2, 10)
}
