package limits

import "quoll/cli/internal/config"

// CheckDevContainer tests whether a project's dev container may be built, and with those grants.
func (l Limits) CheckDevContainer(setUpAllow []string) error {
	s := config.Spec{Toolchain: config.Toolchain{DevContainer: "true", SetUpAllow: setUpAllow}}
	return l.refuse(l.caps.Only(config.KeyDevContainer, config.KeySetUpAllow).Refusals(s))
}
