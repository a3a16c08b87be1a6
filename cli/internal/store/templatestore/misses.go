package templatestore

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/internal/readfile"
)

const (
	// missesName is a file of the keys whose templates were last found missing, the oldest first.
	missesName = "misses"

	// A key that has enoughMisses of the last recentMisses is worth a template. Whoever uses more keys in turn than
	// there is room for templates gets none, since each would be gone before its next use.
	enoughMisses = 10
	recentMisses = maxTemplates * (enoughMisses - 1)
)

// NoteMissingTemplate reports whether a key's template has been missed often enough to be worth making. The count then
// starts again. Commands that race can lose a count, which only delays a template.
func (s *Store) NoteMissingTemplate(key string) bool {
	path := filepath.Join(s.dir, missesName)
	text, _ := readfile.Regular(path, readfile.MaxSystem) // There is none at first.
	keys := append(strings.Fields(string(text)), key)
	keys = keys[max(0, len(keys)-recentMisses):]
	others := slices.DeleteFunc(slices.Clone(keys), func(missed string) bool { return missed == key })
	isEnough := len(keys)-len(others) >= enoughMisses
	if isEnough {
		keys = others
	}
	if os.MkdirAll(s.dir, 0o700) == nil {
		_ = os.WriteFile(path, []byte(strings.Join(keys, "\n")), 0o600) // As with a race.
	}
	return isEnough
}
