"""`fidelity --experiment`: plant rules, fill the window, tempt a breach, and check the reply by code."""
