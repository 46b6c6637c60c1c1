retention: { days: 36500 }
alerts: none
