package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// maxStatements bounds what an auditor must read to trust the programs that start a VM's processes and stay outside
// their jails. It counts statements, so comments, blank lines and a statement's layout are free.
const maxStatements = 2300

var (
	budgetedPrograms = []string{"quoll/supervisor", "quoll/supervisor/job", "quoll/supervisor/launcher"}

	// trustedPrograms are all that run on the host outside a full jail in ordinary use.
	trustedPrograms = append([]string{"quoll/cli"}, budgetedPrograms...)
)

func goTool(t *testing.T, cgo bool, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Env = append(os.Environ(), "GOOS=linux", "CGO_ENABLED=0")
	if cgo {
		cmd.Env = append(cmd.Env, "CGO_ENABLED=1")
	}
	output, err := cmd.Output()
	require.NoError(t, err)
	return string(output)
}

type sourceSize struct{ statements, lines, files int }

func (s sourceSize) String() string {
	return fmt.Sprintf("%d statements, in %d lines of %d files", s.statements, s.lines, s.files)
}

// measure counts the hand-written source of Quoll's own that the programs link on Linux. A shared file counts once.
func measure(t *testing.T, programs []string) sourceSize {
	t.Helper()
	const ownFiles = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	listing := goTool(t, true, append([]string{"list", "-deps", "-f", ownFiles}, programs...)...)
	var size sourceSize
	for line := range strings.Lines(listing) {
		path := strings.TrimSpace(line)
		if path == "" {
			continue
		}
		positions := token.NewFileSet()
		file, err := parser.ParseFile(positions, path, nil, parser.ParseComments|parser.SkipObjectResolution)
		require.NoError(t, err)
		if ast.IsGenerated(file) {
			continue
		}
		size.statements += countStatements(file)
		size.lines += positions.File(file.Pos()).LineCount()
		size.files++
	}
	return size
}

// countStatements counts every statement but a bare block. One in the header of an if, for or switch counts too, so
// folding two statements into a line saves nothing.
func countStatements(file *ast.File) int {
	count := 0
	for node := range ast.Preorder(file) {
		_, isStatement := node.(ast.Stmt)
		_, isBlock := node.(*ast.BlockStmt)
		if isStatement && !isBlock {
			count++
		}
	}
	return count
}

func TestFoldingSavesNoStatement(t *testing.T) {
	for _, body := range []string{
		"if err := f(); err != nil { return }",
		"// A comment.\nerr := f()\n\nif err != nil {\nreturn\n}",
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p\nfunc g() {\n"+body+"\n}", 0)
		require.NoError(t, err)
		assert.Equal(t, 3, countStatements(file), body)
	}
}

// With -v, this test prints the sizes that the documentation gives.
func TestTheSupervisorStaysSmall(t *testing.T) {
	budgeted := measure(t, budgetedPrograms)
	t.Log("the supervisor, the job supervisor and the launcher:", budgeted)
	t.Log("all trusted code, which adds the quoll command:", measure(t, trustedPrograms))
	assert.LessOrEqual(t, budgeted.statements, maxStatements)
	assert.Greater(t, budgeted.statements, maxStatements/2, "the count has missed some of the source")
}

func TestTheSupervisorLinksNoParserOfForeignData(t *testing.T) {
	// The standard library's net imports this one, and go-capnp imports net.
	const resolver = "vendor/golang.org/x/net/dns/dnsmessage"
	for name := range strings.FieldsSeq(goTool(t, false, "list", "-deps")) {
		if name != resolver {
			assert.NotRegexp(t, `gvisor|tls|x509|http|dns|fuse|archive|toml|ext4|zstd|gzip|^go.uber.org/zap$`, name)
		}
	}
	program := filepath.Join(t.TempDir(), "supervisor")
	goTool(t, false, "build", "-trimpath", "-o", program)
	symbols := goTool(t, false, "tool", "nm", program)
	require.Contains(t, symbols, " T main.main")
	for symbol := range strings.Lines(symbols) {
		if strings.Contains(symbol, " T "+resolver) {
			assert.Contains(t, symbol, resolver+".init", "nothing may call the resolver, so the linker must drop it")
		}
	}
}
