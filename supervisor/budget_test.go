package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// maxLines is what an auditor must read to trust the one process that is outside a full jail.
// Blank lines and comments count.
const maxLines = 3300

func goTool(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux")
	output, err := cmd.Output()
	require.NoError(t, err)
	return string(output)
}

func TestTheSupervisorStaysSmall(t *testing.T) {
	lines := 0
	const ownFiles = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	for file := range strings.Lines(goTool(t, "list", "-deps", "-f", ownFiles)) {
		if file = strings.TrimSpace(file); file != "" && !strings.HasSuffix(file, ".capnp.go") {
			source, err := os.ReadFile(file)
			require.NoError(t, err)
			lines += bytes.Count(source, []byte("\n"))
		}
	}
	t.Log(lines, "hand-written lines")
	assert.True(t, lines > maxLines/10 && lines <= maxLines, "%d lines", lines)
}

func TestTheSupervisorLinksNoParserOfForeignData(t *testing.T) {
	// The standard library's net imports this one, and go-capnp imports net.
	const resolver = "vendor/golang.org/x/net/dns/dnsmessage"
	for name := range strings.FieldsSeq(goTool(t, "list", "-deps")) {
		if name != resolver {
			assert.NotRegexp(t, `gvisor|tls|x509|http|dns|fuse|archive|toml|ext4|zstd|gzip|^go.uber.org/zap$`, name)
		}
	}
	program := filepath.Join(t.TempDir(), "supervisor")
	goTool(t, "build", "-trimpath", "-o", program)
	symbols := goTool(t, "tool", "nm", program)
	require.Contains(t, symbols, " T main.main")
	for symbol := range strings.Lines(symbols) {
		if strings.Contains(symbol, " T "+resolver) {
			assert.Contains(t, symbol, resolver+".init", "nothing may call the resolver, so the linker must have dropped its code")
		}
	}
}
