package jail

import (
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The C compiler checks our numbers against the kernel's own headers.
func TestNamesHaveLinuxsValues(t *testing.T) {
	var source strings.Builder
	source.WriteString("#define _GNU_SOURCE\n")
	const headers = `errno fcntl stdio sched sys/inotify sys/mman sys/socket sys/stat sys/prctl
		netinet/in netinet/tcp asm/prctl sys/ioctl linux/seccomp`
	for header := range strings.FieldsSeq(headers) {
		fmt.Fprintf(&source, "#if __has_include(<%s.h>)\n#include <%[1]s.h>\n#endif\n", header)
	}
	check := func(name string, value uint64) {
		fmt.Fprintf(&source, "_Static_assert((%s) == %d, %[1]q);\n", name, value)
	}
	unchecked := []string{"CLONE_NAMESPACES", "SOCK_TYPE_MASK", "INT_MASK", "IOCTL_TYPE_MASK"}
	// These are newer than the headers, or only some distributions' C libraries have them.
	unchecked = append(unchecked, "MADV_GUARD_INSTALL", "PR_GET_MDWE", "PR_GET_AUXV",
		"ARCH_CET_STATUS", "ARCH_SHSTK_ENABLE", "ARCH_SHSTK_STATUS")
	for name := range constants {
		if !slices.Contains(unchecked, name) && !strings.HasSuffix(name, "_IOCTLS") {
			value, _ := constant(name, runtime.GOARCH)
			check(name, value)
		}
	}
	check("CLONE_NEWNS|CLONE_NEWCGROUP|CLONE_NEWUTS|CLONE_NEWIPC|CLONE_NEWUSER|CLONE_NEWPID|CLONE_NEWNET",
		constants["CLONE_NAMESPACES"])
	for name, value := range errnos {
		check(name, uint64(value))
	}
	cc := exec.CommandContext(t.Context(), "cc", "-fsyntax-only", "-x", "c", "-")
	cc.Stdin = strings.NewReader(source.String())
	output, err := cc.CombinedOutput()
	require.NoError(t, err, "%s", output)
}
