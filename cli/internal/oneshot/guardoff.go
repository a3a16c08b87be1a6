//go:build guardoff

package oneshot

import "quoll/cli/internal/attach"

// guardOffClaimsTimeout believes a guest that exits with the status of a timeout.
func guardOffClaimsTimeout(result *attach.Result) bool { return result.Status == 124 }
