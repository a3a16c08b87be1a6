package agent

import "context"

// projectTools is what a project says of its own toolchain.
type projectTools struct{}

// prepareProject runs the project's commands that are due.
func (a *invocation) prepareProject(context.Context, *leasedVM) error { return nil }
