package trail

// letReplyPass is never reached, since no share has a Trail on macOS.
func letReplyPass() {}
