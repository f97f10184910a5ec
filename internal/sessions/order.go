package sessions

// NumberedSubject is where an admission process tells the others that a turn has its number, or was refused.
const NumberedSubject = "sluice.turn.numbered"
