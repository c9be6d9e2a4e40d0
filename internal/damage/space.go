package damage

func (v *volume) Space() (total, free int64, err error) {
	if err := v.stored.CheckUnlimited(); err != nil {
		return 0, 0, err
	}
	usage, err := v.stored.Usage()
	return usage.Total, usage.Free, err
}

func (v *volume) FreeInodes() (int64, error) {
	usage, err := v.stored.Usage()
	return usage.FreeInodes, err
}

func (v *volume) GrowBallast(bytes int64) error { return v.stored.GrowBallast(bytes) }
func (v *volume) DropBallast() error            { return v.stored.DropBallast() }
