package seatbelt

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/policy/jail"
	"quoll/schemas/plan"
)

func TestSharesAreParametersWithTheirOwnAccess(t *testing.T) {
	policy, err := jail.Load("fsd")
	require.NoError(t, err)
	launch := plan.Launch{Path: "/fsd", Args: []string{"files=4"}, Descriptors: []plan.Descriptor{
		{Name: "files", Number: 4},
		{Name: "share-ro", Number: 20},
		{Name: "share-rw", Number: 60},
	}}
	launch.Jail, err = policy.Jail("arm64", launch.Path)
	require.NoError(t, err)
	pathOf := func(fd int) (string, error) { return fmt.Sprint(`/odd")) (allow default) `, fd), nil }
	_, err = Command(launch, pathOf)
	require.ErrorContains(t, err, "no Seatbelt profile")

	launch.Jail.Seatbelt = "(deny default)\n"
	command, err := Command(launch, pathOf)
	require.NoError(t, err)
	assert.Equal(t, []string{
		"/usr/bin/sandbox-exec", "-D", "PROGRAM=/fsd",
		"-D", `FD20=/odd")) (allow default) 20`, "-D", `FD60=/odd")) (allow default) 60`,
		"-p", "(deny default)\n(readable (param \"FD20\"))\n(writable (param \"FD60\"))\n", "/fsd", "files=4",
	}, command)
}
