// Package dockerfile finds the images that a Dockerfile starts from, so that the host can fetch them before a builder
// boots, and takes no name from a guest. It interprets nothing else: that is BuildKit's job. If it misses an image,
// BuildKit asks the registry, and the grants refuse that.
//
// The file may be an agent's work.
package dockerfile

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// MaxSize bounds a Dockerfile.
const MaxSize = 1 << 20

// An instruction is one logical line.
type instruction struct {
	line int
	// name is in upper case. The words keep their quotes.
	name  string
	words []string
}

// A File is a Dockerfile that has been split into instructions.
type File struct {
	// Text is what the builder is to read.
	Text string

	// frontend is the image that `# syntax` names, unless BuildKit's own frontend can take its place.
	frontend     string
	escape       rune
	instructions []instruction
}

var (
	directive       = regexp.MustCompile(`(?i)^\s*#\s*(syntax|escape|check)\s*=\s*(\S.*?)\s*$`)
	stableFrontend  = regexp.MustCompile(`(^|/)docker/dockerfile(:(1[.\d]*|latest))?(@sha256:\w+)?$`)
	heredoc         = regexp.MustCompile(`^\d*<<(-?)([^<]+)$`)
	removeQuotes    = strings.NewReplacer(`"`, "", `'`, "", `\`, "").Replace
	heredocCommands = []string{"RUN", "COPY", "ADD", "ONBUILD"}
)

// Parse splits a Dockerfile, which may have a byte order mark and either kind of line end.
func Parse(data []byte) (File, error) {
	text := strings.TrimPrefix(string(data), "\ufeff")
	if strings.ContainsRune(text, 0) {
		return File{}, errors.New("it is not text in UTF-8; save it as that, and not as UTF-16")
	}
	// BuildKit would leave carriage returns in here-documents, where a shell takes them for parts of words.
	lines := strings.Split(strings.ReplaceAll(text, "\r\n", "\n"), "\n")
	f := File{escape: '\\'}
	f.readDirectives(lines)
	f.Text = strings.Join(lines, "\n")
	for next := 0; next < len(lines); {
		next = f.readInstruction(lines, next)
	}
	return f, nil
}

// readDirectives turns a `# syntax` that names Docker's stable frontend into a plain comment, after the other
// directives, since a comment ends those.
func (f *File) readDirectives(lines []string) {
	builtIn := -1
	for i, line := range lines {
		found := directive.FindStringSubmatch(line)
		if found == nil {
			return
		}
		name, value := strings.ToLower(found[1]), found[2]
		switch {
		case name == "escape" && value == "`":
			f.escape = '`'
		case name == "syntax" && stableFrontend.MatchString(value):
			lines[i] = "#"
			builtIn = i
			continue
		case name == "syntax":
			f.frontend = value
		}
		if builtIn >= 0 {
			lines[builtIn], lines[i] = lines[i], lines[builtIn]
			builtIn = i
		}
	}
}

func isBlankOrComment(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || strings.HasPrefix(line, "#")
}

// readInstruction reads the one that starts at a line, if any does, and returns the line after it.
func (f *File) readInstruction(lines []string, first int) (next int) {
	if isBlankOrComment(lines[first]) {
		return first + 1
	}
	var joined strings.Builder
	continues := true
	for next = first; continues && next < len(lines); next++ {
		if isBlankOrComment(lines[next]) {
			continue
		}
		var part string
		part, continues = strings.CutSuffix(strings.TrimRight(lines[next], " \t"), string(f.escape))
		joined.WriteString(part)
	}
	words := f.split(joined.String())
	if len(words) == 0 {
		return next
	}
	found := instruction{line: first + 1, name: strings.ToUpper(words[0]), words: words[1:]}
	f.instructions = append(f.instructions, found)
	if slices.Contains(heredocCommands, found.name) {
		return skipHeredocs(lines, next, found.words)
	}
	return next
}

// skipHeredocs returns the line after each here-document that the words open.
func skipHeredocs(lines []string, next int, words []string) int {
	for _, word := range words {
		found := heredoc.FindStringSubmatch(word)
		if found == nil {
			continue
		}
		indent, end := "", removeQuotes(found[2])
		if found[1] == "-" {
			indent = "\t"
		}
		for ended := false; !ended && next < len(lines); next++ {
			ended = strings.TrimLeft(lines[next], indent) == end
		}
	}
	return next
}

// split breaks a line at the spaces that are outside quotes.
func (f *File) split(line string) (words []string) {
	var quote rune
	escaped := false
	start := 0
	for i, r := range line + " " {
		switch {
		case escaped:
			escaped = false
		case r == f.escape && quote != '\'':
			escaped = true
		case r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			quote = r
		case quote == 0 && (r == ' ' || r == '\t'):
			words = append(words, line[start:i])
			start = i + 1
		}
	}
	if start < len(line) {
		words = append(words, line[start:]) // Its quote is not closed.
	}
	return slices.DeleteFunc(words, func(word string) bool { return word == "" })
}
