retention: { days: 36500 }
