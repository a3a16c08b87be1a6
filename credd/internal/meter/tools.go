package meter

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	"regexp"
	"slices"
	"strings"
)

const (
	maxToolName = 100

	// maxCommand bounds a command or a path in the journal. It is far below maxString, so that a key which starts
	// within it is still whole when it is scrubbed.
	maxCommand = 500

	// maxArguments bounds the arguments of one call, once they have been shortened.
	maxArguments = 64 << 10
)

// The arguments that are kept. The others may be a prompt or a file's contents.
var (
	commandArguments = []string{"command", "cmd", "commands"}
	pathArguments    = []string{"file_path", "filePath", "path", "absolute_path", "notebook_path", "dir_path"}
)

// A toolCall is what the journal keeps of one.
type toolCall struct{ name, command, path string }

// A block is a part of a reply, which may be a call of a tool.
type block struct {
	Type string `json:"type"`
	Name string `json:"name"`

	// A call has one of these.
	Input     arguments `json:"input"`
	Arguments arguments `json:"arguments"`
	Args      arguments `json:"args"`
	Action    arguments `json:"action"`
	Operation arguments `json:"operation"`
}

// arguments are an object, or a string that may hold one.
type arguments struct{ text string }

// UnmarshalJSON never fails.
func (a *arguments) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, &a.text) != nil {
		a.text = string(text)
	}
	return nil
}

func (b block) isCall() bool {
	isFunction := b.Name != "" && (b.Type == "" || b.Type == "function")
	return isFunction || strings.HasSuffix(b.Type, "tool_use") || strings.HasSuffix(b.Type, "_call")
}

func (b block) summary() toolCall {
	call := toolCall{name: cmp.Or(b.Name, strings.TrimSuffix(b.Type, "_call"))}
	text := cmp.Or(b.Input, b.Arguments, b.Args, b.Action, b.Operation).text
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		call.path = patchedFiles(text) // Free text, which is not kept.
		return call
	}
	var reader argumentReader
	reader.add(text)
	call.take(reader.text())
	return call
}

// An argumentReader shortens a call's arguments as their pieces come.
type argumentReader struct {
	scanner scanner
	whole   []byte
}

func (a *argumentReader) add(piece string) {
	if a.whole != nil || len(a.scanner.document) > maxArguments {
		return
	}
	a.scanner.onDocument = func(document []byte) { a.whole = slices.Clone(document) }
	_, _ = a.scanner.Write([]byte(piece)) // It never fails.
}

// text returns an object, which may lack its end.
func (a *argumentReader) text() []byte {
	if a.whole != nil {
		return a.whole
	}
	return a.scanner.partial()
}

// take reads an object of arguments for as far as it is well formed.
func (c *toolCall) take(object []byte) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(object),
		jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if _, err := decoder.ReadToken(); err != nil {
		return
	}
	for decoder.PeekKind() == '"' {
		token, err := decoder.ReadToken()
		if err != nil {
			return
		}
		name := token.String()
		text := readWords(decoder)
		switch {
		case slices.Contains(commandArguments, name):
			c.command = withoutFileContents(text)
			c.path = cmp.Or(c.path, patchedFiles(text))
		case slices.Contains(pathArguments, name):
			c.path = text
		default:
			c.path = cmp.Or(c.path, patchedFiles(text))
		}
	}
}

// readWords reads one value. It returns a string, or the strings of a list with spaces between them.
func readWords(decoder *jsontext.Decoder) string {
	var words []string
	for depth := decoder.StackDepth(); ; {
		token, err := decoder.ReadToken()
		if err != nil {
			break
		}
		if token.Kind() == '"' && decoder.StackDepth() <= depth+1 {
			words = append(words, token.String())
		}
		if decoder.StackDepth() <= depth {
			break
		}
	}
	return strings.Join(words, " ")
}

const patchStart = "*** Begin Patch"

var (
	patchedFile  = regexp.MustCompile(`(?m)^\*\*\* (?:Add|Update|Delete) File: (.+)$`)
	hereDocument = regexp.MustCompile(`(?:^|[^<])<<-? *\\?['"]?([A-Za-z_][\w.-]*)`)
)

// patchedFiles names the files in a patch of Codex's.
func patchedFiles(text string) string {
	if !strings.Contains(text, patchStart) {
		return ""
	}
	var files []string
	for _, match := range patchedFile.FindAllStringSubmatch(text, -1) {
		files = append(files, match[1])
	}
	return strings.Join(files, ", ")
}

// withoutFileContents leaves the here-documents and patches out of a script.
func withoutFileContents(script string) string {
	var kept strings.Builder
	delimiter := ""
	for line := range strings.Lines(script) {
		if delimiter != "" {
			if strings.TrimSpace(line) == delimiter {
				delimiter = ""
			}
			continue
		}
		if before, _, hasPatch := strings.Cut(line, patchStart); hasPatch {
			line = before
			delimiter = "*** End Patch"
		} else if match := hereDocument.FindStringSubmatch(line); match != nil {
			delimiter = match[1]
		}
		kept.WriteString(line)
	}
	return strings.TrimSpace(kept.String())
}

// likelyToken matches the usual forms of keys that are not this VM's, such as one that the agent has found in a file.
// What its groups match is kept.
var likelyToken = regexp.MustCompile(`\b(?:sk-|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|npm_|AKIA|ASIA|AIza|eyJ)` +
	`[\w.-]{16,}|((?i:bearer|basic) )[\w.+/=~-]{16,}|(://[^/\s:@]+:)[^/\s@]+|` +
	`((?i:password|passwd|secret|token|api_?key|access_key)["']?[=:] ?["']?)[^\s"'$&]{6,}`)

func hideTokens(text string) string { return likelyToken.ReplaceAllString(text, "$1$2$3***") }

// shorten marks a cut with "...".
func shorten(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "")
}
