package plan

import (
	"go/parser"
	"go/token"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// allowedImports has no os, os/exec or syscall, and none of Quoll's packages that start processes or keep state.
// net is here for parsing addresses.
var allowedImports = []string{
	"crypto/ecdsa", "crypto/elliptic", "crypto/rand", "crypto/sha256", "crypto/x509", "crypto/x509/pkix",
	"encoding/pem", "fmt", "io/fs", "net", "net/netip", "path/filepath", "runtime", "slices", "strings", "time",

	"quoll/cli/internal/config", "quoll/cli/internal/limits", "quoll/internal/install",
	"quoll/internal/policy/grant", "quoll/internal/policy/jail", "quoll/internal/policy/paths",
	"quoll/schemas/agent", "quoll/schemas/control", "quoll/schemas/plan", "quoll/schemas/settings",
}

func TestImportsAreOnTheAllowList(t *testing.T) {
	sources, err := filepath.Glob("*.go")
	require.NoError(t, err)
	require.Contains(t, sources, "plan.go")
	for _, source := range sources {
		if strings.HasSuffix(source, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), source, nil, parser.ImportsOnly)
		require.NoError(t, err)
		for _, imported := range file.Imports {
			path, err := strconv.Unquote(imported.Path.Value)
			require.NoError(t, err)
			assert.Contains(t, allowedImports, path, source)
		}
	}
}
