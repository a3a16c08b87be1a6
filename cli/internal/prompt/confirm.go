package prompt

import (
	"context"
	"errors"
)

// Confirm asks a user who is at a terminal and has not agreed already. If the answer is no, the refusal is its error.
func Confirm(ctx context.Context, agreed bool, question, refusal string) error {
	if agreed || !Possible() || Yes(ctx, question) {
		return nil
	}
	return errors.New(refusal)
}
