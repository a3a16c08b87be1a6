package project

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"quoll/cli/internal/config"
)

func linesOf(t *testing.T, text string) ([]string, error) {
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, FileName), []byte(text), 0o600))
	s, err := Read(folder)
	lines := Compare(nil, s.Items())
	for i := range lines {
		lines[i] = strings.ReplaceAll(strings.TrimPrefix(lines[i], "+ "), folder, ".")
	}
	return lines, err
}

func TestTheTemplateSetsNothingAndEachOfItsExamplesWorks(t *testing.T) {
	lines, err := linesOf(t, string(Template))
	require.True(t, err == nil && lines == nil, "%v %v", err, lines)
	text := regexp.MustCompile(`(?m)^# (\w+ = )`).ReplaceAllString(string(Template), "$1")
	want, err := linesOf(t, text)
	require.True(t, err == nil && len(want) > 10, "%v %v", err, want)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for _, variant := range []string{
		"\uFEFF" + text,
		utf16,
		strings.TrimSpace(text),
		strings.ReplaceAll(text, "\n", "\r\n"),
		strings.ReplaceAll(text, "\n", " \t\n\n\t"),
		strings.ReplaceAll(text, `"`, "'"),
		strings.ReplaceAll(text, "docs.example.com", " Docs.Example.COM. "),
		strings.ReplaceAll(text, "allow =", "Allow="),
	} {
		lines, err := linesOf(t, variant)
		require.NoError(t, err, variant)
		assert.Equal(t, want, lines)
	}
}

func TestWhatAPasteHasSpoiltIsNamed(t *testing.T) {
	for _, text := range []string{"\ncpus =\u00a02", "\nimage = “node”"} {
		_, err := linesOf(t, text)
		assert.Regexp(t, "quoll.toml:2: .*no-break space or a curly quote", err.Error())
	}
}

func TestAVariableIsShownAsItWasTyped(t *testing.T) {
	t.Setenv("COPIED", "made-up-value")
	lines, err := linesOf(t, `env = ["COPIED", "NOT_SET_YET"]`)
	require.NoError(t, err)
	assert.Equal(t, []string{
		"env COPIED: it can read your own value of this",
		"env NOT_SET_YET: it can read your own value of this",
	}, lines)
}

func TestAPipeIsNotRead(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, syscall.Mkfifo(filepath.Join(folder, FileName), 0o600))
	_, err := Read(folder)
	assert.ErrorContains(t, err, "is not a regular file")
	_, err = linesOf(t, "ca = ['"+filepath.Join(folder, FileName)+"']")
	assert.ErrorContains(t, err, "is not a regular file")
}

func TestARepositoryMustNameItsWorktree(t *testing.T) {
	top, _ := filepath.EvalSymlinks(t.TempDir())
	write := func(name, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(top+name), 0o700))
		require.NoError(t, os.WriteFile(top+name, []byte(text), 0o600))
	}
	write("/main/.git/worktrees/tree/gitdir", top+"/tree/.git\n")
	write("/tree/.git", "gitdir: ../main/.git/worktrees/tree\n")
	found, err := Repository(top + "/tree")
	assert.True(t, found == top+"/main/.git" && err == nil, "%s %v", found, err)

	write("/download/worktrees/own/gitdir", top+"/download/.git")
	write("/download/worktrees/own/commondir", top+"/main/.git")
	require.NoError(t, os.Symlink(top+"/main/.git/worktrees/tree", top+"/download/worktrees/link"))
	forged := []string{"../main/.git/worktrees/tree", "../main/.git", "worktrees/own", "worktrees/link", "/none", ""}
	for _, named := range forged {
		write("/download/.git", "gitdir: "+named)
		found, _ := Repository(top + "/download")
		assert.Empty(t, found, named)
	}
}

func FuzzProject(f *testing.F) {
	f.Add(Template, "gitdir: ../a/worktrees/b\n")
	f.Add([]byte("env = [\"A=\\u001b\", 'B']\nuser = 0\nalow = 1"), "gitdir: .")
	f.Add([]byte("hide = [\"a\\n+ b\"]\n[[http]]\nhost = 'a.test'\nname = \"\\r\"\nmethods = ['GET']"), "")
	folder := f.TempDir()
	f.Fuzz(func(t *testing.T, settings []byte, link string) {
		if layer, _ := config.ParseFile(FileName, settings); len(layer.Values[config.KeyCA]) > 0 {
			settings = nil // It would read whatever file that names.
		}
		require.NoError(t, os.WriteFile(folder+"/"+FileName, settings, 0o600))
		require.NoError(t, os.WriteFile(folder+"/.git", []byte(strings.ReplaceAll(link, " /", " ")), 0o600))
		s, _ := Read(folder)
		for _, line := range Compare(nil, s.Items()) {
			require.False(t, strings.ContainsFunc(line, func(r rune) bool { return r < ' ' }), "%q", line)
		}
		found, _ := Repository(folder)
		require.Empty(t, found)
	})
}
